# @package _global_
# Tuned for the first 50,000 frames: the paper's networks, with a higher rate and a lower first temperature.
env:
  name: HalfCheetah-v5
collector:
  total_frames: 50_000
optim:
  lr: 1.0e-3
loss:
  alpha_init: 0.2
logger:
  eval_iter: 10_000
  num_test_episodes: 20
