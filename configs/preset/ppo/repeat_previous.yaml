# @package _global_
device: cpu
env:
  name: popgym:popgym-RepeatPreviousEasy-v0
  normalize_reward: true
collector:
  total_frames: 1_000_000
  env_per_collector: 64
  frames_per_batch: 2048
optim:
  lr: 3.0e-3
  # An action changes nothing but its own reward.
  gamma: 0.5
  batch_size: 1024
  epochs: 2
  sequence_length: 16
network:
  recurrent: gru
  recurrent_size: 64
  hidden_sizes: [64]
  shared: true
loss:
  entropy_coeff: 0.01
logger:
  eval_iter: 200_000
  num_test_episodes: 20
