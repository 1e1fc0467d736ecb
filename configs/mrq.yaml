defaults:
  - shared/replay
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/mrq: ${budget}

env:
  name: HalfCheetah-v5

replay_buffer:
  prb: true
  alpha: 0.4
  n_step: 3

optim:
  encoder_lr_ratio: 0.33333
  weight_decay: 1.0e-4
  critic_max_grad_norm: 20
  target_update_interval: 250

network:
  activation: elu  # The actor's is always relu.
  layer_norm: true  # With no gain or shift.
  hidden_sizes: [512, 512]
  critic_hidden_sizes: [512, 512, 512]
  encoder_hidden_sizes: [512, 512]
  conv_channels: [32, 32, 32, 32]
  latent_size: 512
  action_embedding_size: 256
  bins: 65
  bin_limit: 10

loss:
  horizon: 5
  reward_coeff: 0.1
  terminal_coeff: 0.1
  preactivation_coeff: 1.0e-5
  exploration_noise: 0.2
  policy_noise: 0.2
  noise_clip: 0.3
  gumbel_temperature: 10
  image_shift: 0.05
