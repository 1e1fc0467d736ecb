# @package _global_
device: cpu
env:
  name: sotarl.common.envs.tasks:simple_spread
  library: pettingzoo
collector:
  total_frames: 2_000_000
  env_per_collector: 32
  frames_per_batch: 1600
optim:
  lr: 1.0e-3
  anneal_lr: true
  gamma: 0.95
  batch_size: 800
  epochs: 5
network:
  # Each agent sees all that matters.
  recurrent: null
logger:
  eval_iter: 200_000
  num_test_episodes: 100
