# @package _global_
loss:
  alpha_init: 1.0
  learn_alpha: true
  target_entropy: null  # null is minus the number of action dimensions
