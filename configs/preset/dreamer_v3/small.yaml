# @package _global_
# For any task on a CPU: small networks, short sequences and fewer updates, at a far higher rate that falls.
# So few updates cannot spread values far, so the discount and the horizon are shorter. Observations are
# standardised. A few numbers give far fewer nats than an image does, so their error has a higher weight and
# there are no free nats. Otherwise the model is too coarse, and the actor learns from its mistakes.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 50_000
  init_random_frames: 1_000
replay_buffer:
  size: 100_000
optim:
  lr: 4.0e-3
  actor_lr_ratio: 0.15
  anneal_lr: true
  final_lr_ratio: 0.02
  warmup_steps: 100
  gamma: 0.99
  target_update_polyak: 0.9
  sequence_length: 12
  utd_ratio: 0.125
network:
  size: null
  hidden_sizes: [64]
  conv_channels: [8, 16, 16]
  deterministic_size: 64
  blocks: 2
  latents: 16
  classes: 4
  bins: 47
  bin_limit: 14.0
loss:
  reconstruction_coeff: 30.0
  free_nats: 0.0
  horizon: 12
  entropy_coeff: 1.0e-3
logger:
  eval_iter: 5_000
