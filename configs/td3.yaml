defaults:
  - shared/off_policy
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}

env:
  name: HalfCheetah-v5

collector:
  init_random_frames: 25_000

optim:
  target_update_polyak: 0.995

loss:
  exploration_noise: 0.1
  policy_noise: 0.2
  noise_clip: 0.5
  policy_delay: 2
