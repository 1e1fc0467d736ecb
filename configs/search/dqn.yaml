# @package _global_
defaults:
  - override /hydra/sweeper: search

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optim.lr: tag(log, interval(5e-5, 5e-3))
      optim.gamma: choice(0.95, 0.98, 0.99, 0.995)
      optim.batch_size: choice(32, 64, 128, 256)
      optim.target_update_interval: tag(log, int(interval(10, 2000)))
      replay_buffer.n_step: choice(1, 3, 5)
      loss.eps_end: interval(0.01, 0.1)
