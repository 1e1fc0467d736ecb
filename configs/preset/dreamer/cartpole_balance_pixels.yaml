# @package _global_
# From 48x48 images, with small networks for a CPU. Each pixel is standardised, so that the thin pole counts,
# and the KL's weight rises to match. The budget is 160,000 simulator steps.
env:
  name: cartpole
  task: balance
  image_size: 48
  frame_skip: 8
  normalize_observation: true
collector:
  total_frames: 20_000
  init_random_frames: 1_250
  frames_per_batch: 125
replay_buffer:
  size: 25_000
optim:
  lr: 3.0e-3
  actor_lr_ratio: 0.1
  critic_lr_ratio: 0.5
  batch_size: 16
  sequence_length: 12
  gamma: 0.95
  utd_ratio: 0.32
  anneal_lr: true
network:
  activation: silu
  hidden_sizes: [48, 48]
  critic_hidden_sizes: [48, 48]
  head_hidden_sizes: [48, 48]
  deterministic_size: 64
  latent_size: 12
  init_std: 1.0
  conv_channels: [8, 16, 16]
loss:
  free_nats: 0.0
  kl_coeff: 5.0
  reward_coeff: 50.0
  exploration_noise: 0.1
logger:
  eval_iter: 5_000
  num_test_episodes: 10
