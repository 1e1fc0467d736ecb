# @package _global_
device: cpu
env:
  name: CartPole-v1
  normalize_observation: false
  normalize_reward: false
collector:
  total_frames: 100_000
  env_per_collector: 8
  frames_per_batch: 256
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 256
  epochs: 20
loss:
  gae_lambda: 0.8
  anneal_clip_epsilon: true
logger:
  eval_iter: 20_000
  num_test_episodes: 20
