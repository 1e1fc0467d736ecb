# @package _global_
# A far smaller transformer and context than the paper's, to suit the task and a CPU.
env:
  name: Pendulum-v1
  max_episode_steps: 200
collector:
  total_frames: 20_000
replay_buffer:
  num_episodes: 100
optim:
  lr: 3.0e-3
  batch_size: 64
  gradient_steps: 6_000
  warmup_steps: 200
  updates_per_episode: 50
network:
  hidden_sizes: [128, 128]
  width: 48
  heads: 1
  context: 3
  dropout: 0.0
  acting_context: 3
loss:
  target_return: -100.0
  return_scale: 500.0
logger:
  eval_iter: 4_000
  num_test_episodes: 50
