# @package _global_
defaults:
  - base
  - _self_

env:
  name: null  # null takes the dataset's env, if it records one

replay_buffer:
  dataset: null  # with budget=smoke, null makes one from random actions
  example_frames: 20_000

optim:
  batch_size: 256
  gradient_steps: 1_000_000
