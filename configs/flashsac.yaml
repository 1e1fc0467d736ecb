# The authors' settings for one env.
defaults:
  - shared/flashsac
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/critics: ${budget}

optim:
  cosine_lr: true
  final_lr_ratio: 0.5
  batch_size: 512
  target_update_polyak: 0.99

network:
  hidden_sizes: [128, 128]  # a residual block for each
  critic_hidden_sizes: [256, 256]
  expansion: 4

loss:
  policy_delay: 2
  noise_hold: 16
