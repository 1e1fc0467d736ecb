# @package _global_
collector:
  frames_per_batch: 2048

optim:
  batch_size: 64
  epochs: 10

network:
  shared: false

loss:
  gae_lambda: 0.95
  clip_epsilon: 0.2
  anneal_clip_epsilon: false
  clip_value: false
  normalize_advantage: true
  critic_coeff: 0.5
  entropy_coeff: 0.0
