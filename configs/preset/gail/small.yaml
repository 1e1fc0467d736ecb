# @package _global_
# For a few demonstrations on a CPU: a higher rate, a shorter horizon and a shorter trace.
device: cpu
collector:
  total_frames: 600_000
optim:
  lr: 5.0e-4
  gamma: 0.95
network:
  log_std_init: -0.5
loss:
  gae_lambda: 0.9
logger:
  eval_iter: 100_000
