# @package _global_
# For any dataset on a CPU: a far smaller transformer than the paper's, which sees one step.
# Raise network.context where the state is not all that matters.
device: cpu
optim:
  lr: 3.0e-3
  anneal_lr: true
  batch_size: 256
  gradient_steps: 12_000
  warmup_steps: 200
  weight_decay: 0.3  # Keeps it from learning a small dataset by heart.
network:
  hidden_sizes: [64, 64]
  width: 32
  context: 1
loss:
  return_scale: null  # from the dataset
logger:
  eval_iter: 6_000
  num_test_episodes: 50
