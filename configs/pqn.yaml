defaults:
  - shared/rollouts
  - shared/pqn
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}
  - optional budget/pqn: ${budget}

# The authors' settings for CartPole.
env:
  name: CartPole-v1
  normalize_reward: true  # they multiply rewards by 0.1

collector:
  total_frames: 500_000
  env_per_collector: 32
  frames_per_batch: 2048

optim:
  lr: 1.0e-4
  epochs: 4

network:
  hidden_sizes: [256, 256]

loss:
  td_lambda: 0.95
  eps_end: 0.2
  annealing_frames: 100_000
