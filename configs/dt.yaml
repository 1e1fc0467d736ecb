defaults:
  - shared/offline
  - shared/dt
  - _self_
  - preset: null
  - budget: full
  - optional budget/offline: ${budget}
  - optional budget/dt: ${budget}

optim:
  batch_size: 64
  gradient_steps: 100_000
  weight_decay: 1.0e-4

network:
  hidden_sizes: [512, 512, 512]
  width: 128
  heads: 1
  timesteps: 1_000
