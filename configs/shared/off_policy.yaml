# @package _global_
defaults:
  - replay
  - _self_

replay_buffer:
  prb: false
  alpha: 0.6
  beta: 0.4
  n_step: 1
