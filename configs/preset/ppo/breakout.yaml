# @package _global_
# A far smaller network than the paper's, and a higher rate, for a short run on a CPU.
defaults:
  - /shared/atari
  - _self_
env:
  name: BreakoutNoFrameskip-v4
  # This brings out the ball against the still background. This small network needs it: on raw pixels,
  # at a rate of 1e-3, it scored 3.4 against 12.2.
  normalize_observation: true
collector:
  total_frames: 500_000
  env_per_collector: 8
  frames_per_batch: 1024
optim:
  lr: 7.0e-4
  batch_size: 256
  epochs: 3
network:
  shared: true
  hidden_sizes: [128]
  conv_channels: [8, 16, 16]
loss:
  clip_epsilon: 0.2
  entropy_coeff: 0.01
logger:
  eval_iter: 100_000
  num_test_episodes: 20
