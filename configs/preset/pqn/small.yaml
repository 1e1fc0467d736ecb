# @package _global_
# For any task on a CPU: fewer envs, small networks, a higher rate, and normalised observations and rewards.
device: cpu
env:
  normalize_observation: true
  normalize_reward: true
collector:
  total_frames: 500_000
  env_per_collector: 32
  frames_per_batch: 1024
optim:
  lr: 1.0e-3
  anneal_lr: true
  batch_size: 128
  epochs: 2
network:
  encoder: auto
  hidden_sizes: [128, 64]
  conv_channels: [8, 16, 16]
loss:
  td_lambda: 0.8
  eps_end: 0.2  # With less, a solved task shows no failures, and is forgotten.
  annealing_frames: 100_000
logger:
  eval_iter: 50_000
  num_test_episodes: 20
