defaults:
  - shared/off_policy
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}

env:
  name: HalfCheetah-v5

optim:
  target_update_polyak: 0.995

loss:
  alpha_init: 1.0
  learn_alpha: true
  target_entropy: null  # null is minus the number of action dimensions
