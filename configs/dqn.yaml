defaults:
  - shared/off_policy
  - shared/dqn
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}

# The paper has no settings for small tasks. These are CleanRL's.
env:
  name: CartPole-v1

collector:
  total_frames: 500_000

replay_buffer:
  size: 10_000

optim:
  batch_size: 128
  utd_ratio: 0.1
  target_update_interval: 50  # updates, which is 500 frames

network:
  hidden_sizes: [120, 84]

loss:
  eps_start: 1.0
  eps_end: 0.05
  annealing_frames: 250_000
