# @package _global_
defaults:
  - rollouts
  - _self_

network:
  log_std_init: 0.0
