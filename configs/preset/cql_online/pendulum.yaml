# @package _global_
# Smaller networks than the paper's, to suit the task and a CPU.
device: cpu
env:
  name: Pendulum-v1
collector:
  total_frames: 12_000
  init_random_frames: 1_000
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 128
  target_update_polyak: 0.99
  actor_lr_ratio: 1.0
network:
  hidden_sizes: [64, 64]
loss:
  cql_weight: 0.2
  num_random: 4
  alpha_init: 0.2
logger:
  eval_iter: 2_000
  num_test_episodes: 50
