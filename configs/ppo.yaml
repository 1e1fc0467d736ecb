defaults:
  - shared/on_policy
  - shared/ppo
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}
  - optional budget/ppo: ${budget}

env:
  name: CartPole-v1
