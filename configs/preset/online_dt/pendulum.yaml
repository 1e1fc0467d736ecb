# @package _global_
# A far smaller transformer and context than the paper's, to suit the task and a CPU.
device: cpu
env:
  name: Pendulum-v1
  max_episode_steps: 200
collector:
  total_frames: 6_000
replay_buffer:
  num_episodes: 100
optim:
  lr: 3.0e-3
  anneal_lr: true
  batch_size: 256
  gradient_steps: 12_000
  warmup_steps: 200
  updates_per_episode: 50
network:
  hidden_sizes: [64, 64]
  width: 32
  heads: 1
  context: 1
  acting_context: 1
loss:
  target_return: -100.0
  return_scale: 1000.0
logger:
  eval_iter: 6_000
  num_test_episodes: 50
