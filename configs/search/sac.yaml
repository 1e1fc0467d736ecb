# @package _global_
defaults:
  - override /hydra/sweeper: search

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optim.lr: tag(log, interval(1e-4, 3e-3))
      optim.gamma: choice(0.95, 0.98, 0.99, 0.995)
      optim.batch_size: choice(128, 256, 512)
      optim.target_update_polyak: choice(0.98, 0.99, 0.995, 0.999)
      loss.alpha_init: tag(log, interval(0.01, 1.0))
