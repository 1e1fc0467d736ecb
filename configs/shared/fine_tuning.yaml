# @package _global_
defaults:
  - off_policy
  - _self_

pretrained: null

replay_buffer:
  dataset: null
