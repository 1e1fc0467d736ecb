defaults:
  - shared/off_policy
  - shared/dqn
  - shared/atari
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}

collector:
  total_frames: 50_000_000
  init_random_frames: 50_000

optim:
  optimizer: rmsprop
  batch_size: 32
  utd_ratio: 0.25
  target_update_interval: 2_500  # updates, which is 10,000 frames

loss:
  eps_start: 1.0
  eps_end: 0.1
  annealing_frames: 1_000_000
