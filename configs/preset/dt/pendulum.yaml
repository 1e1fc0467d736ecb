# @package _global_
# A far smaller transformer and context than the paper's, to suit the task and a CPU.
env:
  name: Pendulum-v1
optim:
  lr: 1.0e-3
  anneal_lr: true
  batch_size: 64
  gradient_steps: 12_000
  warmup_steps: 200
network:
  hidden_sizes: [128, 128]
  width: 48
  heads: 1
  context: 3
  dropout: 0.0
  timesteps: 200
loss:
  target_return: -100.0
  return_scale: 500.0
logger:
  eval_iter: 2_000
  num_test_episodes: 50
