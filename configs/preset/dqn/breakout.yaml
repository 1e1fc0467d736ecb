# @package _global_
# A far smaller network than the paper's, and a higher rate, for a short run on a CPU.
# Adam, 3-step returns and half the paper's updates.
defaults:
  - /shared/atari
  - _self_
env:
  name: BreakoutNoFrameskip-v4
  normalize_observation: true  # brings out the ball against the still background
collector:
  total_frames: 500_000
  init_random_frames: 20_000
  env_per_collector: 8
replay_buffer:
  size: 200_000
  n_step: 3
optim:
  optimizer: adam
  lr: 3.0e-4
  batch_size: 32
  utd_ratio: 0.125
  target_update_interval: 250
network:
  hidden_sizes: [128]
  conv_channels: [8, 16, 16]
loss:
  eps_end: 0.02
  annealing_frames: 100_000
logger:
  eval_iter: 100_000
  num_test_episodes: 20
