# @package _global_
# The critics are 64 wide, where the paper's are 2048, to suit a CPU.
device: cpu
env:
  name: Pendulum-v1
collector:
  total_frames: 20_000
  init_random_frames: 1_000
optim:
  gamma: 0.98
  batch_size: 128
network:
  hidden_sizes: [64, 64]
  critic_hidden_sizes: [64, 64]
loss:
  alpha_init: 0.2
logger:
  eval_iter: 5_000
  num_test_episodes: 20
