# @package _global_
# For fine-tuning from a poor policy's data. A far smaller transformer and context than the paper's, to suit a CPU.
device: cpu
env:
  name: InvertedPendulum-v5
collector:
  total_frames: 40_000
replay_buffer:
  num_episodes: 100
optim:
  lr: 3.0e-3
  batch_size: 256
  gradient_steps: 2_000
  warmup_steps: 200
  updates_per_episode: 20
network:
  hidden_sizes: [64, 64]
  width: 32
  heads: 1
  context: 1
  acting_context: 1
  dropout: 0.0
loss:
  target_return: 1000.0
  exploration_return: 1000.0
  return_scale: 1000.0
logger:
  eval_iter: 7_000
  num_test_episodes: 50
