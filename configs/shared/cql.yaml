# @package _global_
defaults:
  - sac
  - _self_

optim:
  actor_lr_ratio: 0.3333
  target_update_polyak: 0.995

network:
  hidden_sizes: [256, 256, 256]

loss:
  cql_weight: 5.0
  with_lagrange: false
  lagrange_thresh: 10.0
  num_random: 10
  temperature: 1.0
  deterministic_backup: true
