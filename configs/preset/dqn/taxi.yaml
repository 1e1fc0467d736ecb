# @package _global_
device: cpu
defaults:
  - /shared/dqn_cartpole
  - _self_
env:
  name: Taxi-v4
  action_mask: true
collector:
  total_frames: 100_000
  env_per_collector: 8
  frames_per_batch: 8
  init_random_frames: 10_000
replay_buffer:
  size: 50_000
  n_step: 1
optim:
  lr: 3.0e-3
  anneal_lr: true
  gamma: 0.95
  batch_size: 64
  utd_ratio: 0.25
  target_update_interval: 100
network:
  hidden_sizes: [64]
loss:
  double: true
  eps_end: 0.1
  annealing_frames: 50_000
logger:
  eval_iter: 20_000
  num_test_episodes: 100
