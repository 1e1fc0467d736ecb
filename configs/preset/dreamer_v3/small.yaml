# @package _global_
# For any task on a CPU: small networks, short sequences and fewer updates, at a far higher rate that falls.
# So few updates cannot spread values far, so the discount and the horizon are shorter. Observations are
# standardised, and a few numbers give far fewer nats than an image does, so the posterior's KL has a lower
# weight and there are no free nats.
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
  actor_lr_ratio: 0.3
  anneal_lr: true
  final_lr_ratio: 0.1
  warmup_steps: 100
  gamma: 0.98
  target_update_polyak: 0.9
  sequence_length: 12
  utd_ratio: 0.125
network:
  size: null
  hidden_sizes: [48, 48]
  conv_channels: [8, 16, 16]
  deterministic_size: 64
  blocks: 2
  latents: 16
  classes: 4
  bins: 63
  bin_limit: 14.0
loss:
  free_nats: 0.0
  representation_coeff: 0.03
  horizon: 8
  lmbda: 0.9
  entropy_coeff: 1.0e-3
logger:
  eval_iter: 5_000
