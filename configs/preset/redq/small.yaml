# @package _global_
# For any task on a CPU: five 64-wide critics and 5 updates a frame, where the paper has ten, 256 and 20.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 20_000
  init_random_frames: 1_000
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 128
  utd_ratio: 5
network:
  hidden_sizes: [64, 64]
loss:
  alpha_init: 0.2
  num_critics: 5
logger:
  eval_iter: 2_000
