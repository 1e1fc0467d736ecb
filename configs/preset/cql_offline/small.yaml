# @package _global_
# For any dataset on a CPU: smaller networks and batches than the paper's, higher rates that fall to 0,
# a shorter horizon, and normalised observations.
device: cpu
env:
  normalize_observation: true
optim:
  lr: 2.0e-3
  gamma: 0.98
  batch_size: 128
  target_update_polyak: 0.99
  anneal_lr: true
  gradient_steps: 10_000
  actor_lr_ratio: 0.3
network:
  hidden_sizes: [64, 64]
loss:
  cloning_steps: 1_000
  alpha_init: 0.2
logger:
  eval_iter: 5_000
  num_test_episodes: 50
