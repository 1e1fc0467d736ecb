defaults:
  - shared/offline
  - shared/cql
  - _self_
  - preset: null
  - budget: full
  - optional budget/offline: ${budget}
  - optional budget/cql: ${budget}

loss:
  cloning_steps: 40_000
