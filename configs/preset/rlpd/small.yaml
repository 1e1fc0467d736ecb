# @package _global_
# For any task on a CPU: four 64-wide critics and 4 updates a frame, where the paper has ten, 256 and 20.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 20_000
  init_random_frames: 200
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 128
  target_update_polyak: 0.99
  utd_ratio: 4
network:
  hidden_sizes: [64, 64]
loss:
  alpha_init: 0.2
  num_critics: 4
logger:
  eval_iter: 1_000
