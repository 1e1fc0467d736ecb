# @package _global_
# The critics are 256 wide, where the paper's are 2048, and the batch is half the paper's, to suit a CPU.
env:
  name: HalfCheetah-v5
collector:
  total_frames: 50_000
  init_random_frames: 10_000
optim:
  gamma: 0.98
  batch_size: 128
network:
  critic_hidden_sizes: [256, 256]
loss:
  alpha_init: 0.2
logger:
  eval_iter: 10_000
  num_test_episodes: 20
