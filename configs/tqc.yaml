defaults:
  - shared/off_policy
  - shared/sac
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/critics: ${budget}

env:
  name: HalfCheetah-v5

optim:
  target_update_polyak: 0.995

network:
  critic_hidden_sizes: [512, 512, 512]

loss:
  num_critics: 5
  num_quantiles: 25
  dropped_quantiles: 2
