# @package _global_
# From states, with small networks for a CPU. A few numbers give far fewer nats than an image does,
# so the KL has a lower weight and no free nats. The budget is 100,000 simulator steps.
device: cpu
env:
  name: cartpole
  task: balance
  from_pixels: false
  frame_skip: 8
  normalize_observation: true
collector:
  total_frames: 12_500
  init_random_frames: 625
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
  utd_ratio: 0.6
  anneal_lr: true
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
  kl_coeff: 0.03
  exploration_noise: 0.1
logger:
  eval_iter: 1_250
  num_test_episodes: 4
