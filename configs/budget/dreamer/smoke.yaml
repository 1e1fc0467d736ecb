# @package _global_
optim:
  batch_size: 4
  sequence_length: 6
  utd_ratio: 0.25

network:
  critic_hidden_sizes: [16]
  head_hidden_sizes: [16]
  deterministic_size: 16
  latent_size: 4

loss:
  horizon: 4

logger:
  max_test_steps: 30
