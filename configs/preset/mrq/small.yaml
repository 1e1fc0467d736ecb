# @package _global_
# For any task on a CPU: far narrower networks than the paper's, a shorter horizon and half the batch.
# To suit a short run, the rates are higher and fall, the discount is lower, and the targets move more often.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 50_000
  init_random_frames: 3_000
  frames_per_batch: 16  # Updates in a row find their weights in the cache.
replay_buffer:
  size: 100_000
optim:
  lr: 2.0e-3
  encoder_lr_ratio: 0.3
  actor_lr_ratio: 0.5
  anneal_lr: true
  final_lr_ratio: 0.05
  batch_size: 128
  gamma: 0.98
  target_update_interval: 100
network:
  activation: relu
  hidden_sizes: [64, 64]
  critic_hidden_sizes: [64, 64]
  encoder_hidden_sizes: [64]
  conv_channels: [16, 16, 16]
  latent_size: 32
  action_embedding_size: 32
  bins: 41
loss:
  horizon: 3
  preactivation_coeff: 1.0e-3  # At a high rate, the actor would otherwise saturate early.
logger:
  eval_iter: 10_000
