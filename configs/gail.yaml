defaults:
  - shared/on_policy
  - shared/ppo
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}
  - optional budget/ppo: ${budget}

env:
  name: null  # null takes the dataset's env, if it records one
  normalize_observation: true

collector:
  env_per_collector: 16

replay_buffer:
  dataset: null  # with budget=smoke, null makes one from random actions
  example_frames: 400

optim:
  batch_size: 256
  discriminator_lr_ratio: 2.0

loss:
  gradient_penalty: 0.05  # much less, with a high rate, can make a good policy collapse
