# @package _global_
optim:
  batch_size: 8
  warmup_steps: 8

network:
  width: 16
  context: 5
