# @package _global_
# For any task on a CPU: small networks and batches, fewer bins and updates, and a far higher rate that falls.
# So few updates cannot spread values far, so the discount and the horizon are shorter. Observations are
# standardised. One action changes a state only a little, and the latents' noise must not drown that. So there
# are more latents, which are less often drawn at random, the observation's error weighs more, and there are
# no free nats.
device: cpu
env:
  normalize_observation: true
collector:
  total_frames: 50_000
  init_random_frames: 1_000
replay_buffer:
  size: 100_000
optim:
  lr: 3.0e-3
  actor_lr_ratio: 0.3
  anneal_lr: true
  final_lr_ratio: 0.02
  warmup_steps: 100
  gamma: 0.99
  target_update_polyak: 0.9
  batch_size: 12
  sequence_length: 24  # With 12, the memory drifts in the far longer episodes that it acts in.
  utd_ratio: 0.375
network:
  size: null
  hidden_sizes: [64, 64]
  conv_channels: [8, 16, 16]
  deterministic_size: 64
  blocks: 2
  latents: 48
  uniform_share: 0.001
  classes: 4
  bins: 79
  bin_limit: 14.0
loss:
  reconstruction_coeff: 200.0
  reward_coeff: 100.0  # Or the observation's error drowns it, and a cue for a later reward is never used.
  free_nats: 0.0
  horizon: 8
  last_steps: 12  # Imagining is the slowest part of an update.
  lmbda: 0.9
  entropy_coeff: 1.0e-3
logger:
  eval_iter: 5_000
