# @package _global_
# For any task on a CPU: two small critics, two updates a frame on smaller batches, a higher rate, a shorter
# horizon, and normalised observations.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 50_000
  frames_per_batch: 16
  init_random_frames: 3_000
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 128
  utd_ratio: 2
  target_update_polyak: 0.99
network:
  hidden_sizes: [128, 128]
  critic_hidden_sizes: [128, 128]
loss:
  alpha_init: 0.2
  num_critics: 2
  num_quantiles: 16
  dropped_quantiles: 1
logger:
  eval_iter: 5_000
