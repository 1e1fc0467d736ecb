# @package _global_
# For any task on a CPU: small networks, and a light penalty, as the data is its own.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 30_000
  init_random_frames: 1_000
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 128
  target_update_polyak: 0.99
  actor_lr_ratio: 1.0
network:
  hidden_sizes: [64, 64]
loss:
  cql_weight: 0.2
  num_random: 4
  alpha_init: 0.2
logger:
  eval_iter: 5_000
