defaults:
  - shared/offline
  - _self_
  - preset: null
  - budget: full
  - optional budget/offline: ${budget}

optim:
  lr: 1.0e-3
  batch_size: 1024
  target_update_polyak: 0.995

network:
  hidden_sizes: [256, 256, 256]
  critic_layer_norm: true

loss:
  # The paper tunes both weights for each dataset. These are Hopper's, on medium data.
  cloning_weight: 0.01
  critic_cloning_weight: 0.01
  policy_noise: 0.2
  noise_clip: 0.5
  policy_delay: 2
