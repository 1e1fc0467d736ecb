# @package _global_
# For any task on a CPU: narrower networks, smaller batches, a shorter horizon, and normalised observations.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 50_000
  init_random_frames: 2_000
optim:
  gamma: 0.98
  batch_size: 128
network:
  hidden_sizes: [128, 128]
  critic_hidden_sizes: [128, 128]
loss:
  alpha_init: 0.2
logger:
  eval_iter: 5_000
