# @package _global_
env:
  name: HalfCheetah-v5
  normalize_observation: true
  normalize_reward: true
