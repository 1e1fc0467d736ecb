defaults:
  - shared/on_policy
  - shared/ppo
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}
  - optional budget/ppo: ${budget}

# The authors' settings for MPE's Spread.
env:
  name: mpe2.simple_spread_v4:parallel_env
  library: pettingzoo
  normalize_observation: true

collector:
  total_frames: 20_000_000
  env_per_collector: 128
  frames_per_batch: 3200

optim:
  lr: 7.0e-4
  anneal_lr: false
  max_grad_norm: 10
  batch_size: 3200

network:
  layer_norm: true
  recurrent: gru
  recurrent_size: 64
  central_critic: true

loss:
  clip_value: true
  critic_coeff: 1.0
  entropy_coeff: 0.01
  huber_delta: 10
