defaults:
  - shared/on_policy
  - shared/a2c
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}

env:
  name: CartPole-v1
