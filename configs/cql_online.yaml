defaults:
  - shared/fine_tuning
  - shared/cql
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/cql: ${budget}

env:
  name: HalfCheetah-v5

loss:
  cloning_steps: 0
