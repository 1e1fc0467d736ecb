defaults:
  - shared/on_policy
  - shared/ppo
  - shared/atari
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}
  - optional budget/ppo: ${budget}

collector:
  env_per_collector: 8
  frames_per_batch: 1024

optim:
  lr: 2.5e-4
  batch_size: 256
  epochs: 4

network:
  shared: true

loss:
  clip_epsilon: 0.1
  entropy_coeff: 0.01
