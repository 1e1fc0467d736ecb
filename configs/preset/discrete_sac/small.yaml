# @package _global_
# For any task on a CPU: small networks with layer norm, 5-step returns, Polyak targets, and a far lower
# target entropy than the paper's for Atari.
defaults:
  - /shared/discrete_small
  - _self_
optim:
  target_update_polyak: 0.98
  target_update_interval: 1
loss:
  alpha_init: 0.2
  target_entropy_weight: 0.5
