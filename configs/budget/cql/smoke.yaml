# @package _global_
loss:
  num_random: 2
  cloning_steps: 8
