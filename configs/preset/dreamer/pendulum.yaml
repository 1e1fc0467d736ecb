# @package _global_
# From states, with small networks for a CPU. A few numbers give far fewer nats than an image does,
# so the KL has a lower weight and no free nats.
device: cpu
env:
  name: Pendulum-v1
  from_pixels: false
  frame_skip: 1
  normalize_observation: true
collector:
  total_frames: 20_000
  init_random_frames: 1_000
  frames_per_batch: 100
replay_buffer:
  size: 30_000
optim:
  lr: 3.0e-3
  actor_lr_ratio: 0.2
  critic_lr_ratio: 0.5
  batch_size: 16
  sequence_length: 12
  gamma: 0.97
  utd_ratio: 0.25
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
  continue_coeff: 0.0
  exploration_noise: 0.1
logger:
  eval_iter: 2_000
  num_test_episodes: 20
