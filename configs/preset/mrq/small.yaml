# @package _global_
# For any task on a CPU. The networks are an eighth as wide as the paper's, and learn faster for a short run.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 50_000
  init_random_frames: 2_500
replay_buffer:
  size: 100_000
optim:
  lr: 2.0e-3
  encoder_lr_ratio: 0.5
  actor_lr_ratio: 0.5
  anneal_lr: true
  gamma: 0.98
  batch_size: 128
  target_update_interval: 100
network:
  activation: relu
  hidden_sizes: [64, 64]
  critic_hidden_sizes: [64, 64]
  encoder_hidden_sizes: [64]
  conv_channels: [16, 16, 16]
  latent_size: 64
  action_embedding_size: 32
  bins: 31
  bin_limit: 7.5
loss:
  horizon: 3
  preactivation_coeff: 1.0e-3
logger:
  eval_iter: 5_000
