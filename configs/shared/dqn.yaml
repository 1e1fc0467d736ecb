# @package _global_
optim:
  optimizer: adam
  lr: 2.5e-4
  target_update_polyak: 0.0  # a hard copy

network:
  dueling: false

loss:
  double: false
