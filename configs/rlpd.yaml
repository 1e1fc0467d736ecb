defaults:
  - shared/fine_tuning
  - shared/sac
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/redq: ${budget}

env:
  name: HalfCheetah-v5

collector:
  total_frames: 250_000
  init_random_frames: 5_000

replay_buffer:
  dataset_share: 0.5

optim:
  utd_ratio: 20
  target_update_polyak: 0.995

network:
  critic_layer_norm: true

loss:
  target_entropy: null  # null is minus half the number of action dimensions
  num_critics: 10
  num_target_critics: 2
  deterministic_backup: false
