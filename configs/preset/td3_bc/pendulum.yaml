# @package _global_
# Smaller networks than the paper's, to suit the task and a CPU. With a short horizon and more weight
# on Q, it also suits data that is mostly random.
device: cpu
env:
  name: Pendulum-v1
optim:
  lr: 1.0e-3
  gamma: 0.93
  batch_size: 128
  target_update_polyak: 0.99
  gradient_steps: 40_000
  anneal_lr: true
network:
  hidden_sizes: [64, 64]
loss:
  alpha: 12.0
logger:
  eval_iter: 5_000
  num_test_episodes: 50
