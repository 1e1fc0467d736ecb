defaults:
  - shared/rollouts
  - shared/pqn
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}
  - optional budget/pqn: ${budget}

env:
  name: MinAtar/Breakout-v1

optim:
  lr: 5.0e-4

network:
  encoder: cnn
  conv_channels: [16]
  hidden_sizes: [128]

loss:
  eps_end: 0.05
  annealing_frames: 1_000_000

logger:
  eval_iter: 500_000
