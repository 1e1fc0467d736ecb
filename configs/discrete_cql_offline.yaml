defaults:
  - shared/offline
  - shared/discrete_cql
  - _self_
  - preset: null
  - budget: full
  - optional budget/offline: ${budget}
