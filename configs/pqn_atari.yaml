defaults:
  - shared/rollouts
  - shared/pqn
  - shared/atari
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}
  - optional budget/pqn: ${budget}

collector:
  total_frames: 50_000_000

optim:
  lr: 2.5e-4
  anneal_lr: false

loss:
  eps_end: 0.001
  annealing_frames: 5_000_000
