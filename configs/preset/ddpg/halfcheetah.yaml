# @package _global_
# The modern form of DDPG: TD3's networks, Gaussian noise, no weight decay and faster targets.
env:
  name: HalfCheetah-v5
collector:
  total_frames: 50_000
  init_random_frames: 20_000
optim:
  gamma: 0.98
  batch_size: 256
  actor_lr_ratio: 1.0
  weight_decay: 0.0
  target_update_polyak: 0.995
network:
  hidden_sizes: [256, 256]
  action_layer: 0
loss:
  exploration_noise: 0.1
  ou_theta: 1.0
logger:
  eval_iter: 10_000
  num_test_episodes: 20
