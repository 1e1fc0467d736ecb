# @package _global_
# For any dataset on a CPU: a smaller network than the default, and a higher rate that falls to 0.
device: cpu
optim:
  lr: 3.0e-3
  cosine_lr: true
  gradient_steps: 7_000
network:
  hidden_sizes: [128, 128]
logger:
  eval_iter: 3_500
  num_test_episodes: 50
