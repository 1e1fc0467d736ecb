# @package _global_
# The modern form of DDPG: Gaussian noise, no weight decay and faster targets.
# Smaller networks than the paper's, to suit the task and a CPU.
device: cpu
env:
  name: Pendulum-v1
collector:
  total_frames: 20_000
  init_random_frames: 1_000
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 128
  actor_lr_ratio: 1.0
  weight_decay: 0.0
  target_update_polyak: 0.995
network:
  hidden_sizes: [64, 64]
  action_layer: 0
loss:
  exploration_noise: 0.1
  ou_theta: 1.0
logger:
  eval_iter: 5_000
  num_test_episodes: 20
