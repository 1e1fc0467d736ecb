# @package _global_
device: cpu
env:
  name: HalfCheetah-v5
  normalize_observation: true
  normalize_reward: true
collector:
  total_frames: 1_000_000
optim:
  gamma: 0.98
network:
  log_std_init: -1.0
loss:
  gae_lambda: 0.95
  entropy_coeff: 0.0
logger:
  eval_iter: 100_000
  num_test_episodes: 20
