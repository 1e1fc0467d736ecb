# @package _global_
defaults:
  - /shared/dqn_cartpole
