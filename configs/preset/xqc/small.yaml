# @package _global_
# For any task on a CPU: fewer and narrower layers, smaller batches, and a higher rate.
device: cpu
collector:
  total_frames: 50_000
  frames_per_batch: 16
optim:
  lr: 2.0e-3
  batch_size: 128
  target_update_polyak: 0.98
network:
  hidden_sizes: [64, 64]
  critic_hidden_sizes: [128, 128]
loss:
  alpha_init: 0.03
  num_atoms: 64
logger:
  eval_iter: 5_000
