# @package _global_
defaults:
  - override /hydra/sweeper: search

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optim.lr: tag(log, interval(3e-5, 3e-3))
      optim.gamma: choice(0.95, 0.98, 0.99, 0.995)
      optim.epochs: choice(4, 10, 20)
      loss.gae_lambda: choice(0.8, 0.9, 0.95, 0.98)
      loss.clip_epsilon: choice(0.1, 0.2, 0.3)
      loss.entropy_coeff: tag(log, interval(1e-6, 3e-2))
