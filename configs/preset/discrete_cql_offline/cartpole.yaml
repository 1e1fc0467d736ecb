# @package _global_
# Smaller networks than the paper's, to suit the task and a CPU.
device: cpu
env:
  name: CartPole-v1
optim:
  lr: 1.0e-3
  batch_size: 128
  gradient_steps: 15_000
  target_update_interval: 128
  anneal_lr: true
network:
  hidden_sizes: [64, 64]
logger:
  eval_iter: 3_000
  num_test_episodes: 50
