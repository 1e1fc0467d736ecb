defaults:
  - shared/offline
  - _self_
  - preset: null
  - budget: full
  - optional budget/offline: ${budget}

env:
  normalize_observation: true

optim:
  target_update_polyak: 0.995

loss:
  alpha: 2.5
  policy_noise: 0.2
  noise_clip: 0.5
  policy_delay: 2
