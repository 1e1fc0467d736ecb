# @package _global_
defaults:
  - off_policy
  - _self_

replay_buffer:
  dataset: null
