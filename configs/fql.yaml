defaults:
  - shared/offline
  - _self_
  - preset: null
  - budget: full
  - optional budget/offline: ${budget}

optim:
  target_update_polyak: 0.995

network:
  hidden_sizes: [512, 512, 512, 512]
  activation: gelu
  critic_layer_norm: true

loss:
  cloning_weight: 10.0  # The paper tunes it for each task.
  normalize_q: false
  flow_steps: 10
