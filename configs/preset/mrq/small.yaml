# @package _global_
# For any task on a CPU: a quarter of the paper's width, a shorter horizon, and more updates on smaller
# batches, at higher rates that fall. Narrower encoders often settle on a poor gait.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 50_000
  init_random_frames: 8_000
  frames_per_batch: 16  # Updates in a row find their weights in the cache.
replay_buffer:
  size: 100_000
optim:
  lr: 1.0e-3
  encoder_lr_ratio: 0.3
  actor_lr_ratio: 0.5
  anneal_lr: true
  final_lr_ratio: 0.1
  batch_size: 96
  utd_ratio: 2.25
network:
  hidden_sizes: [128, 128]
  critic_hidden_sizes: [128, 128]
  encoder_hidden_sizes: [128, 128]
  conv_channels: [16, 16, 16]
  latent_size: 128
  action_embedding_size: 64
  bins: 63
loss:
  horizon: 2
  image_shift: 0.0  # A standardised image has no background, so a shift would look like a move.
  preactivation_coeff: 0.01  # At a high rate, the actor would otherwise saturate early.
logger:
  eval_iter: 10_000
