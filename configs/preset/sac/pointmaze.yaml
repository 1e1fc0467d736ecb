# @package _global_
# Needs the `robotics` extra. The reward is 1 for each step near the goal, and otherwise 0.
device: cpu
env:
  name: gymnasium_robotics:PointMaze_UMaze-v3
collector:
  total_frames: 100_000
  init_random_frames: 3_000
replay_buffer:
  her: true
  size: 100_000
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 128
  target_update_polyak: 0.99
network:
  hidden_sizes: [64, 64]
loss:
  alpha_init: 0.2
logger:
  eval_iter: 20_000
  num_test_episodes: 50
