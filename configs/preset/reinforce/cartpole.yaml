# @package _global_
device: cpu
env:
  name: CartPole-v1
collector:
  total_frames: 500_000
  env_per_collector: 4
  frames_per_batch: 2_000
optim:
  lr: 5.0e-3
logger:
  eval_iter: 100_000
  num_test_episodes: 20
