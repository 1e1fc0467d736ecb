# @package _global_
defaults:
  - override /hydra/sweeper: search

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optim.lr: tag(log, interval(1e-4, 4e-3))
      optim.discriminator_lr_ratio: tag(log, interval(0.3, 10))
      optim.gamma: choice(0.9, 0.95, 0.98, 0.99)
      optim.epochs: choice(4, 10)
      loss.gradient_penalty: tag(log, interval(3e-3, 3))
      loss.entropy_coeff: tag(log, interval(1e-6, 3e-2))
