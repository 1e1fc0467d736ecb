# @package _global_
defaults:
  - base
  - _self_

collector:
  init_random_frames: 10_000
  frames_per_batch: ${collector.env_per_collector}

replay_buffer:
  size: 1_000_000
  prb: false
  alpha: 0.6
  beta: 0.4
  n_step: 1
  scratch_dir: null

optim:
  batch_size: 256
  utd_ratio: 1.0

checkpoint:
  replay_buffer: true
