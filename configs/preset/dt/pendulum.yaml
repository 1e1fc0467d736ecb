# @package _global_
# A far smaller transformer and context than the paper's, to suit the task and a CPU.
# The state is all that matters here. Dropout, decay and a coarse return keep it from learning episodes by heart.
device: cpu
env:
  name: Pendulum-v1
optim:
  lr: 3.0e-3
  anneal_lr: true
  batch_size: 256
  gradient_steps: 16_000
  warmup_steps: 200
  weight_decay: 0.3
network:
  hidden_sizes: [64, 64]
  width: 32
  context: 1
  timesteps: 200
loss:
  target_return: -100.0
  return_scale: 2000.0
logger:
  eval_iter: 4_000
  num_test_episodes: 50
