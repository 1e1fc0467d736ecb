# @package _global_
# For any task on a CPU: no memory, a shorter horizon, and fewer epochs on smaller rollouts.
device: cpu
collector:
  total_frames: 500_000
  env_per_collector: 32
  frames_per_batch: 1600
optim:
  lr: 1.0e-3
  anneal_lr: true
  gamma: 0.95
  batch_size: 800
  epochs: 5
network:
  recurrent: null
logger:
  eval_iter: 50_000
