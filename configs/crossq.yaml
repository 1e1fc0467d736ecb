defaults:
  - shared/off_policy
  - shared/sac
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/crossq: ${budget}

env:
  name: HalfCheetah-v5

collector:
  init_random_frames: 5_000

optim:
  lr: 1.0e-3

network:
  critic_hidden_sizes: [2048, 2048]
  renorm_warmup: 100_000  # updates of plain batch norm

loss:
  policy_delay: 3
