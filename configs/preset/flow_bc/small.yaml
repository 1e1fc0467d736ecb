# @package _global_
# For any demonstrations on a CPU: smaller networks than the default, one observation, and a higher rate.
device: cpu
optim:
  lr: 3.0e-3
  weight_decay: 0.05
  gradient_steps: 30_000
network:
  hidden_sizes: [128, 128, 128, 128, 128]
  conv_channels: [16, 32, 32]
  history_length: 1
logger:
  eval_iter: 15_000
  num_test_episodes: 50
