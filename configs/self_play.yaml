defaults:
  - shared/rollouts
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}
  - optional budget/ppo: ${budget}

env:
  name: classic/tictactoe-v3
  library: pettingzoo
  normalize_reward: true

collector:
  total_frames: 10_000_000
  env_per_collector: 128
  frames_per_batch: 4096

optim:
  lr: 1.0e-3
  gamma: 0.98
  max_grad_norm: null
  batch_size: 512
  epochs: 2
  averaged_share: 0.2
  board_lr_ratio: 6.0

network:
  hidden_sizes: [256, 256, 256]
  activation: relu
  layer_norm: true
  board_channels: [16, 5, 16]

loss:
  gae_lambda: 0.75
  clip_epsilon: 0.2
  kl_coeff: 1.0
  critic_coeff: 1.0
  entropy_coeff: 0.12
  final_entropy_coeff: 0.06
  random_moves: 0.3

logger:
  eval_iter: 250_000
  num_test_episodes: 200
  num_test_envs: 20

checkpoint:
  interval: 250_000
