# @package _global_
env:
  normalize_observation: true

optim:
  lr: 1.0e-4
  gamma: 1.0
  max_grad_norm: 0.25
  warmup_steps: 10_000

network:
  context: 20
  dropout: 0.1

loss:
  target_return: null  # null is the dataset's best
  return_scale: 1000.0

logger:
  eval_iter: 10_000

checkpoint:
  interval: 10_000
