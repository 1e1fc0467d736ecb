defaults:
  - shared/off_policy
  - shared/dqn
  - shared/dqn_cartpole
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
