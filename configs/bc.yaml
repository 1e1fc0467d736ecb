defaults:
  - shared/offline
  - _self_
  - preset: null
  - budget: full
  - optional budget/offline: ${budget}

env:
  normalize_observation: true

optim:
  lr: 1.0e-3
  gradient_steps: 100_000
