defaults:
  - shared/off_policy
  - shared/atari
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/rainbow: ${budget}

env:
  name: ALE/Breakout-v5

collector:
  total_frames: 50_000_000
  env_per_collector: 64
  init_random_frames: 200_000

replay_buffer:
  size: 1_048_576
  prb: true
  alpha: 0.2
  n_step: 3

optim:
  lr: 1.0e-4
  gamma: 0.997
  max_grad_norm: 10
  batch_size: 256
  utd_ratio: 0.015625  # one update for each step of the 64 envs
  target_update_polyak: 0.0  # a hard copy
  target_update_interval: 500

network:
  implicit_quantiles: true
  num_cosines: 64
  dueling: true
  noisy: true
  impala: true
  spectral_norm: true
  last_pool: true

loss:
  num_quantiles: 8
  munchausen: true
  munchausen_temperature: 0.03
  munchausen_weight: 0.9
  double: false
  eps_start: 1.0
  eps_end: 0.01
  annealing_frames: 2_000_000
  eps_stop_frames: 25_000_000

logger:
  test_epsilon: 0.0  # the sticky actions keep a player from repeating itself
