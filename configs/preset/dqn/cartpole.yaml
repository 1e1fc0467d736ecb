# @package _global_
# 10-step returns keep the values from drifting. With 3, one seed's return fell to 118.
device: cpu
defaults:
  - /shared/dqn_cartpole
  - _self_
env:
  name: CartPole-v1
