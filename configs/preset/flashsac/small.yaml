# @package _global_
# For any task on a CPU: one narrow block in each network, two updates a frame on smaller batches, and a
# higher rate that falls further. With fewer random frames, or a lower first temperature, some seeds settle
# early on a poor gait.
device: cpu
collector:
  total_frames: 50_000
  frames_per_batch: 16
  init_random_frames: 5_000
optim:
  lr: 1.5e-3
  final_lr_ratio: 0.1
  batch_size: 128
  utd_ratio: 2
  target_update_polyak: 0.98
network:
  hidden_sizes: [64]
  critic_hidden_sizes: [64]
  expansion: 2
loss:
  alpha_init: 0.03
  num_atoms: 64
logger:
  eval_iter: 5_000
