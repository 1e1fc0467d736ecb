# @package _global_
collector:
  env_per_collector: 1

optim:
  batch_size: 8
  utd_ratio: 0.25
  target_update_interval: 8

loss:
  annealing_frames: 256
