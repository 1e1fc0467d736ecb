# @package _global_
collector:
  total_frames: 256
  frames_per_batch: 64
  env_per_collector: 2
