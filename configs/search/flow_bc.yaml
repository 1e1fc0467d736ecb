# @package _global_
defaults:
  - shared/rate
  - _self_

hydra:
  sweeper:
    params:
      optim.lr: tag(log, interval(1e-4, 5e-3))
      network.chunk_length: choice(4, 8, 16, 32)
      network.history_length: choice(1, 2)
