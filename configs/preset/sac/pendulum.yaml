# @package _global_
# Smaller networks than the paper's, to suit the task and a CPU.
device: cpu
env:
  name: Pendulum-v1
collector:
  total_frames: 10_000
  init_random_frames: 500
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
  eval_iter: 2_500
  num_test_episodes: 50
