# @package _global_
# Smaller networks than the paper's, to suit the task and a CPU.
device: cpu
env:
  name: Pendulum-v1
collector:
  total_frames: 20_000
  init_random_frames: 1_000
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 128
  target_update_polyak: 0.99
network:
  hidden_sizes: [64, 64]
logger:
  eval_iter: 5_000
  num_test_episodes: 20
