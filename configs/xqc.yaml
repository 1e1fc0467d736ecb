defaults:
  - shared/flashsac
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/critics: ${budget}

collector:
  init_random_frames: 5_000

optim:
  anneal_lr: true
  final_lr_ratio: 0.1
  utd_ratio: 2
  target_update_polyak: 0.995

network:
  hidden_sizes: [256, 256, 256, 256]
  critic_hidden_sizes: [512, 512, 512, 512]

loss:
  policy_delay: 3
  noise_hold: 1
