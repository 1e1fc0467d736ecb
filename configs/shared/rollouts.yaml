# @package _global_
defaults:
  - base
  - _self_

collector:
  total_frames: 1_000_000
  env_per_collector: 1
  mode: inline
  envs_per_worker: null

optim:
  anneal_lr: true
  max_grad_norm: 0.5

network:
  hidden_sizes: [64, 64]
  activation: tanh

logger:
  log_iter: 10_000
  eval_iter: 100_000

checkpoint:
  interval: 100_000
