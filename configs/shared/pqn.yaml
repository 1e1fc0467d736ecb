# @package _global_
# The paper's settings for MinAtar and Atari.
collector:
  total_frames: 10_000_000
  env_per_collector: 128
  frames_per_batch: 4096

optim:
  batch_size: 128
  epochs: 2
  max_grad_norm: 10

network:
  activation: relu
  layer_norm: true

loss:
  td_lambda: 0.65
  eps_start: 1.0
