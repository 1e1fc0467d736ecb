# @package _global_
# The paper's settings, with the rollout shared among 8 envs.
device: cpu
env:
  name: Hopper-v5
  normalize_observation: true
  normalize_reward: true
collector:
  env_per_collector: 8
logger:
  num_test_episodes: 20
