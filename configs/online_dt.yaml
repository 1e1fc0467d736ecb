defaults:
  - shared/offline
  - shared/dt
  - _self_
  - preset: null
  - budget: full
  - optional budget/offline: ${budget}
  - optional budget/dt: ${budget}
  - optional budget/online_dt: ${budget}

collector:
  total_frames: 1_500_000  # 1,500 episodes of MuJoCo
  env_per_collector: 1
  mode: inline
  envs_per_worker: null

replay_buffer:
  size: 1_000_000
  num_episodes: 1_000

optim:
  gradient_steps: 5_000
  updates_per_episode: 300
  weight_decay: 5.0e-4
  temperature_lr: 1.0e-4

network:
  hidden_sizes: [2048, 2048, 2048, 2048]
  width: 512
  heads: 4
  timesteps: 0
  acting_context: 5

loss:
  exploration_return: null  # null is twice the target, or half a negative one
  temperature_init: 0.1
  target_entropy: null
