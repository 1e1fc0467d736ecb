# @package _global_
# For any task on a CPU: one narrow block in each network, smaller batches, and a higher rate.
device: cpu
collector:
  total_frames: 50_000
  frames_per_batch: 16
  init_random_frames: 2_000
optim:
  lr: 1.5e-3
  batch_size: 128
  target_update_polyak: 0.98
network:
  hidden_sizes: [64]
  critic_hidden_sizes: [64]
  expansion: 2
loss:
  num_atoms: 64
logger:
  eval_iter: 5_000
