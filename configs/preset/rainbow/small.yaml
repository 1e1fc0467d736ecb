# @package _global_
device: cpu
env:
  normalize_reward: true
collector:
  total_frames: 100_000
  env_per_collector: 16
  init_random_frames: 2_000
replay_buffer:
  size: 100_000
  n_step: 5
optim:
  lr: 2.0e-3
  anneal_lr: true
  gamma: 0.99
  batch_size: 64
  utd_ratio: 0.0625
  target_update_interval: 50
network:
  hidden_sizes: [64, 64]
  conv_channels: [8, 16, 16]
  impala: false
  num_cosines: 16
  layer_norm: true
loss:
  num_quantiles: 4
  annealing_frames: 20_000
  eps_stop_frames: null
logger:
  log_iter: 5_000
  eval_iter: 25_000
  num_test_episodes: 20
  max_test_steps: 10_000
checkpoint:
  interval: 250_000
