# @package _global_
env:
  name: CartPole-v1
collector:
  total_frames: 100_000
  init_random_frames: 1_000
  frames_per_batch: 256
replay_buffer:
  size: 100_000
  # With 3-step returns, the values of one seed drifted past the largest possible return, and it ended at 118.
  n_step: 10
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
  double: true
  eps_start: 1.0
  eps_end: 0.04
  annealing_frames: 16_000
logger:
  eval_iter: 10_000
  num_test_episodes: 20
