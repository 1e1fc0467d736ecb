defaults:
  - shared/on_policy
  - shared/a2c
  - shared/atari
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}

network:
  shared: true
