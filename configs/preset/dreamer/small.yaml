# @package _global_
# For any task on a CPU, from the env's own observations and with no repeated actions. The networks and
# sequences are small, and the rate is high. A few numbers give far fewer nats than an image does, so the KL
# has a lower weight and no free nats.
device: cpu
env:
  from_pixels: false
  frame_skip: 1
  normalize_observation: true
collector:
  total_frames: 30_000
  init_random_frames: 1_000
  frames_per_batch: 100
replay_buffer:
  size: 100_000
optim:
  lr: 3.0e-3
  actor_lr_ratio: 0.1
  critic_lr_ratio: 0.5
  batch_size: 16
  sequence_length: 12
  gamma: 0.97
  utd_ratio: 0.25
  anneal_lr: true
network:
  activation: silu
  hidden_sizes: [48, 48]
  critic_hidden_sizes: [48, 48]
  head_hidden_sizes: [48, 48]
  conv_channels: [8, 16, 16]
  deterministic_size: 32
  latent_size: 8
  init_std: 1.0
loss:
  free_nats: 0.0
  kl_coeff: 0.05
  exploration_noise: 0.1
logger:
  eval_iter: 5_000
