# @package _global_
# Tuned for 50,000 frames on a CPU: smaller networks and batches than the paper's, and normalised observations.
device: cpu
env:
  name: HalfCheetah-v5
  normalize_observation: true
collector:
  total_frames: 50_000
  init_random_frames: 5_000
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 128
  utd_ratio: 2
  target_update_polyak: 0.99
network:
  hidden_sizes: [128, 128]
logger:
  eval_iter: 10_000
  num_test_episodes: 20
