# @package _global_
defaults:
  - base
  - _self_

collector:
  total_frames: 1_000_000
  env_per_collector: 1
  mode: inline
  envs_per_worker: null
  init_random_frames: 10_000
  frames_per_batch: ${collector.env_per_collector}

replay_buffer:
  size: 1_000_000
  scratch_dir: null

optim:
  batch_size: 256
  utd_ratio: 1.0

checkpoint:
  replay_buffer: true
