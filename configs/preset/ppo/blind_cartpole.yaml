# @package _global_
device: cpu
env:
  name: CartPole-v1
  wrappers: [sotarl.common.envs.tasks.HideVelocities]
  normalize_observation: true
  normalize_reward: true
collector:
  total_frames: 200_000
  env_per_collector: 16
  frames_per_batch: 512
optim:
  lr: 1.0e-3
  gamma: 0.98
  batch_size: 512
  epochs: 10
  sequence_length: 8
network:
  recurrent: lstm
  recurrent_size: 64
  hidden_sizes: [64]
  activation: relu
loss:
  gae_lambda: 0.8
  anneal_clip_epsilon: true
logger:
  eval_iter: 40_000
  num_test_episodes: 20
