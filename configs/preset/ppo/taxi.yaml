# @package _global_
device: cpu
env:
  name: Taxi-v4
  action_mask: true
  normalize_reward: true
collector:
  total_frames: 200_000
  env_per_collector: 32
  frames_per_batch: 2048
optim:
  lr: 3.0e-3
  gamma: 0.95
  batch_size: 512
  epochs: 4
loss:
  gae_lambda: 0.8
  entropy_coeff: 0.02
logger:
  eval_iter: 40_000
  num_test_episodes: 100
