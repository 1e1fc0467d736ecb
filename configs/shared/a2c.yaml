# @package _global_
collector:
  env_per_collector: 16
  frames_per_batch: 80  # five steps of each env

optim:
  lr: 7.0e-4

network:
  shared: false

loss:
  gae_lambda: 1.0
  critic_coeff: 0.5
  entropy_coeff: 0.01
