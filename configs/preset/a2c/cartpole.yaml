# @package _global_
device: cpu
env:
  name: CartPole-v1
  normalize_observation: false
  normalize_reward: false
collector:
  total_frames: 500_000
  env_per_collector: 8
  frames_per_batch: 40
loss:
  entropy_coeff: 0.0
logger:
  eval_iter: 100_000
  num_test_episodes: 20
