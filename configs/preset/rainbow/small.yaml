# @package _global_
# For any task on a CPU: small networks with layer norm, plain convolutions, fewer quantiles, 5-step returns,
# and a higher rate. Rewards stay as they are: normalised ones are small beside the layers' noise and
# Munchausen's temperature.
defaults:
  - /shared/discrete_small
  - _self_
optim:
  lr: 2.0e-3
  target_update_interval: 50
network:
  impala: false
  num_cosines: 16
loss:
  num_quantiles: 4
  annealing_frames: 20_000
  eps_stop_frames: null
