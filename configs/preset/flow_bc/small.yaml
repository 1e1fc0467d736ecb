# @package _global_
# For any demonstrations on a CPU: a smaller network than the default, and a higher rate.
device: cpu
optim:
  lr: 2.0e-3
  gradient_steps: 60_000
network:
  hidden_sizes: [256, 256, 256]
logger:
  eval_iter: 30_000
  num_test_episodes: 50
