# @package _global_
device: cpu
env:
  name: Pendulum-v1
  normalize_observation: true
  normalize_reward: true
collector:
  total_frames: 200_000
  env_per_collector: 4
  frames_per_batch: 2048
optim:
  lr: 1.0e-3
  gamma: 0.9
logger:
  eval_iter: 50_000
  num_test_episodes: 20
