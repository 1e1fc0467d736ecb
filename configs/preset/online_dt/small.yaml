# @package _global_
# For any task on a CPU: a far smaller transformer than the paper's, which sees one step.
# Raise network.context and network.acting_context where the state is not all that matters.
device: cpu
collector:
  total_frames: 20_000
replay_buffer:
  num_episodes: 100
optim:
  lr: 3.0e-3
  batch_size: 256
  gradient_steps: 5_000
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
  return_scale: null  # from the dataset
logger:
  eval_iter: 5_000
