# @package _global_
optim:
  batch_size: 4
  sequence_length: 6
  utd_ratio: 0.125
  warmup_steps: 2

network:
  size: null
  hidden_sizes: [16]
  deterministic_size: 16
  blocks: 2
  latents: 4
  classes: 4
  bins: 21
  bin_limit: 5.0

loss:
  horizon: 3
  free_nats: 0.0  # Or the prior would not learn.

logger:
  max_test_steps: 30
