# @package _global_
# Tuned for the first 50,000 frames.
env:
  name: HalfCheetah-v5
collector:
  total_frames: 50_000
  init_random_frames: 15_000
optim:
  lr: 1.0e-3
  gamma: 0.98
  target_update_polyak: 0.99
logger:
  eval_iter: 10_000
  num_test_episodes: 20
