# @package _global_
# From states, with small networks for a CPU. A few numbers give far fewer nats than an image does,
# so the KL has a lower weight and no free nats.
env:
  name: cartpole
  task: balance
  from_pixels: false
  frame_skip: 4
  normalize_observation: true
collector:
  total_frames: 25_000
  init_random_frames: 1_250
  frames_per_batch: 125
replay_buffer:
  size: 25_000
optim:
  lr: 3.0e-3
  actor_lr_ratio: 0.2
  critic_lr_ratio: 0.5
  batch_size: 16
  sequence_length: 12
  gamma: 0.97
  utd_ratio: 0.2
network:
  activation: silu
  hidden_sizes: [48, 48]
  critic_hidden_sizes: [48, 48]
  head_hidden_sizes: [48, 48]
  deterministic_size: 32
  latent_size: 8
  init_std: 1.0
loss:
  free_nats: 0.0
  kl_coeff: 0.1
  exploration_noise: 0.1
logger:
  eval_iter: 5_000
