defaults:
  - shared/off_policy
  - shared/sac
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}

env:
  name: CartPole-v1

collector:
  init_random_frames: 20_000

optim:
  batch_size: 64
  utd_ratio: 0.25
  target_update_polyak: 0.0  # a hard copy
  target_update_interval: 2_000  # updates, which is 8,000 frames

loss:
  target_entropy_weight: 0.98  # the target is this share of the largest entropy, unless target_entropy is set
