defaults:
  - shared/on_policy
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}

env:
  name: CartPole-v1

collector:
  frames_per_batch: 2048

optim:
  lr: 1.0e-3
  max_grad_norm: null

loss:
  normalize_advantage: true
  entropy_coeff: 0.0
