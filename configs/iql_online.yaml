defaults:
  - shared/fine_tuning
  - shared/iql
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}

env:
  name: HalfCheetah-v5

optim:
  cosine_actor_lr: false
