defaults:
  - shared/offline
  - _self_
  - preset: null
  - budget: full
  - optional budget/offline: ${budget}

env:
  normalize_observation: true

optim:
  lr: 1.0e-3
  cosine_lr: true
  gradient_steps: 100_000
  weight_decay: 0.01
  warmup_steps: 100
  target_update_polyak: 0.999

network:
  hidden_sizes: [256, 256, 256, 256, 256]
  activation: silu
  layer_norm: true
  history_length: 2
  chunk_length: 16

loss:
  flow_steps: 10
  noise_scale: 1.0
  image_shift: 0.04
