defaults:
  - shared/fine_tuning
  - shared/discrete_cql
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}

env:
  name: CartPole-v1

collector:
  total_frames: 500_000

loss:
  eps_start: 1.0
  eps_end: 0.05
  annealing_frames: 50_000
