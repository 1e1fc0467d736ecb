# @package _global_
# Smaller networks, Polyak targets and a far lower target entropy than the paper's for Atari.
device: cpu
env:
  name: CartPole-v1
collector:
  total_frames: 100_000
  init_random_frames: 1_000
replay_buffer:
  size: 100_000
  n_step: 3
optim:
  lr: 1.0e-3
  anneal_lr: true
  batch_size: 128
  utd_ratio: 0.5
  target_update_polyak: 0.99
  target_update_interval: 1
network:
  hidden_sizes: [64, 64]
loss:
  alpha_init: 0.2
  target_entropy_weight: 0.5
logger:
  eval_iter: 10_000
  num_test_episodes: 20
