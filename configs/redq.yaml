defaults:
  - shared/off_policy
  - shared/sac
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/redq: ${budget}

env:
  name: HalfCheetah-v5

collector:
  total_frames: 300_000
  init_random_frames: 5_000

optim:
  utd_ratio: 20
  target_update_polyak: 0.995

loss:
  num_critics: 10
  num_target_critics: 2
