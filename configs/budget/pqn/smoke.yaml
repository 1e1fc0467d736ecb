# @package _global_
optim:
  batch_size: 32
  epochs: 2

loss:
  annealing_frames: 256
