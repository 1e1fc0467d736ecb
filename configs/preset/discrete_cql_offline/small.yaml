# @package _global_
# For any dataset on a CPU: smaller networks and batches than the defaults, a higher rate that falls to 0,
# and normalised observations.
device: cpu
env:
  normalize_observation: true
optim:
  lr: 1.0e-3
  batch_size: 128
  gradient_steps: 15_000
  target_update_interval: 128
  anneal_lr: true
network:
  hidden_sizes: [64, 64]
logger:
  eval_iter: 7_500
  num_test_episodes: 50
