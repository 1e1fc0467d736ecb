# @package _global_
optim:
  utd_ratio: 0.5
  target_update_interval: 8

network:
  critic_hidden_sizes: [32]
  encoder_hidden_sizes: [32]
  latent_size: 16
  action_embedding_size: 8

loss:
  horizon: 2
