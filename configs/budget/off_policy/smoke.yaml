# @package _global_
collector:
  total_frames: 256
  init_random_frames: 128
  frames_per_batch: ${collector.env_per_collector}

replay_buffer:
  size: 1_024

optim:
  batch_size: 32
