# @package _global_
# For any dataset on a CPU: smaller networks and batches than the paper's, a higher rate that falls to 0,
# and a shorter horizon. For data that is mostly random, raise loss.alpha.
device: cpu
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 128
  target_update_polyak: 0.99
  gradient_steps: 30_000
  anneal_lr: true
network:
  hidden_sizes: [64, 64]
logger:
  eval_iter: 15_000
  num_test_episodes: 50
