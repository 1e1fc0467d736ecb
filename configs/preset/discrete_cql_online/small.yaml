# @package _global_
# For any task on a CPU: as dqn/small, with a light penalty. A heavy one clones the early, random play.
defaults:
  - /shared/discrete_small
  - _self_
optim:
  target_update_interval: 100
loss:
  cql_weight: 0.02
  double: true
  eps_end: 0.04
  annealing_frames: 20_000
