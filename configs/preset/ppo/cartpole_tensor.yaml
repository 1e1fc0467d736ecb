# @package _global_
env:
  name: CartPole-v1
  library: tensor
  normalize_observation: true
  normalize_reward: true
collector:
  total_frames: 131_072
  env_per_collector: 256
  frames_per_batch: 8192
optim:
  lr: 5.0e-3
  batch_size: 1024
  epochs: 3
network:
  hidden_sizes: [32, 32]
logger:
  log_iter: 32_768
  eval_iter: 131_072
  num_test_episodes: 20
  num_test_envs: 20
checkpoint:
  interval: 131_072
