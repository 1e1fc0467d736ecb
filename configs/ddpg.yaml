defaults:
  - shared/off_policy
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}

env:
  name: HalfCheetah-v5

optim:
  lr: 1.0e-3
  actor_lr_ratio: 0.1
  weight_decay: 1.0e-2  # on the critic alone
  batch_size: 64
  target_update_polyak: 0.999

network:
  hidden_sizes: [400, 300]
  action_layer: 1  # the critic's layer that the action joins, counted from 0

loss:
  exploration_noise: 0.2
  ou_theta: 0.15  # 1 gives plain Gaussian noise
