# @package _global_
# What the small presets of the off-policy algorithms for discrete actions share.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 100_000
  # Many envs share the cost of acting and of storing a step.
  env_per_collector: 32
  frames_per_batch: 128
  init_random_frames: 2_000
replay_buffer:
  size: 100_000
  # Rewards pass back several steps at once, which saves updates.
  n_step: 5
optim:
  lr: 1.0e-3
  anneal_lr: true
  gamma: 0.99
  batch_size: 64
  # With a quarter of these updates, Rainbow did not learn to land LunarLander in 100,000 frames.
  utd_ratio: 0.25
  max_grad_norm: 10
network:
  hidden_sizes: [64, 64]
  conv_channels: [8, 16, 16]
  layer_norm: true
logger:
  log_iter: 5_000
  eval_iter: 25_000
  num_test_episodes: 20
  max_test_steps: 10_000
checkpoint:
  interval: 250_000
