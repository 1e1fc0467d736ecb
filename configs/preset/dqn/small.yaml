# @package _global_
# For any task on a CPU: double DQN with Adam, small networks with layer norm, and 5-step returns.
defaults:
  - /shared/discrete_small
  - _self_
optim:
  optimizer: adam
  target_update_interval: 100
loss:
  double: true
  eps_end: 0.04
  annealing_frames: 20_000
