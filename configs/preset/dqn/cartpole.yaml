# @package _global_
defaults:
  - /shared/dqn_cartpole
  - _self_
env:
  name: CartPole-v1
