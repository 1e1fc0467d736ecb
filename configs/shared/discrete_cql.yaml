# @package _global_
defaults:
  - dqn
  - _self_

optim:
  target_update_interval: 500

loss:
  cql_weight: 1.0
  with_lagrange: false
  lagrange_thresh: 0.5
