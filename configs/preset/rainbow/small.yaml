# @package _global_
# For any task on a CPU: small networks with layer norm, plain convolutions, fewer quantiles, 5-step returns,
# and a higher rate. Rewards stay as they are: normalised ones are small beside the layers' noise.
defaults:
  - /shared/discrete_small
  - _self_
optim:
  lr: 7.0e-4
  target_update_interval: 100
network:
  hidden_sizes: [128, 64]
  impala: false
  num_cosines: 16
loss:
  munchausen: false  # In a short run on MinAtar, it slowed learning.
  double: true
  num_quantiles: 4
  eps_end: 0.04
  annealing_frames: 20_000
  eps_stop_frames: null
