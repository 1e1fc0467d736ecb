# @package _global_
defaults:
  - off_policy
  - sac
  - _self_

env:
  name: HalfCheetah-v5
  normalize_reward: true

loss:
  alpha_init: 0.01
  num_atoms: 101
  return_bound: 5.0
