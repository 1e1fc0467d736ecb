defaults:
  - shared/offline
  - shared/iql
  - _self_
  - preset: null
  - budget: full
  - optional budget/offline: ${budget}

optim:
  cosine_actor_lr: true
