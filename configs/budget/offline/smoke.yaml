# @package _global_
replay_buffer:
  example_frames: 400

optim:
  gradient_steps: 256
  batch_size: 32
