# @package _global_
# Close to DQN's CartPole settings, with a light penalty: a heavy one clones the early, random play.
device: cpu
env:
  name: CartPole-v1
collector:
  total_frames: 100_000
  init_random_frames: 1_000
  frames_per_batch: 256
replay_buffer:
  size: 100_000
  n_step: 3
optim:
  lr: 1.0e-3
  anneal_lr: true
  batch_size: 128
  utd_ratio: 0.5
  max_grad_norm: 10
  target_update_interval: 128
network:
  hidden_sizes: [128, 128]
loss:
  cql_weight: 0.02
  double: true
  eps_end: 0.04
  annealing_frames: 16_000
logger:
  eval_iter: 20_000
  num_test_episodes: 50
