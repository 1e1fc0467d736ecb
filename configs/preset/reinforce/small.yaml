# @package _global_
# For any task on a CPU: a higher rate, a shorter horizon, and normalised observations.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 500_000
  env_per_collector: 4
  frames_per_batch: 2_000
optim:
  lr: 5.0e-3
  gamma: 0.98
network:
  log_std_init: -0.5
logger:
  eval_iter: 50_000
