# @package _global_
# rsl_rl's recipe for legged robots. For any number of envs, a rollout has 24 steps and 4 minibatches.
env:
  normalize_observation: true
collector:
  total_frames: 100_000_000
  env_per_collector: 512
  frames_per_batch: ${times:24,${collector.env_per_collector}}
optim:
  lr: 1.0e-3
  anneal_lr: false
  adaptive_lr: true
  target_kl: 0.01
  gamma: 0.99
  max_grad_norm: 1.0
  clip_separately: true
  batch_size: ${times:6,${collector.env_per_collector}}
  epochs: 5
network:
  hidden_sizes: [512, 256, 128]
  activation: elu
loss:
  gae_lambda: 0.95
  clip_epsilon: 0.2
  clip_value: true
  critic_coeff: 2.0  # rsl_rl's weight of 1 is on the whole squared error, and ours is on half of it.
  entropy_coeff: 0.01
logger:
  log_iter: 100_000
  # An evaluation steps every env of a simulator for an episode, and restarts them.
  eval_iter: ${times:10_000,${collector.env_per_collector}}
checkpoint:
  interval: 5_000_000
