# @package _global_
# The env is in examples/, so run this from the repository's root. Its critic sees more than its actor.
device: cpu
env:
  name: examples.hidden_mass:HiddenMass
  library: tensor
  normalize_observation: true
  normalize_reward: true
collector:
  total_frames: 409_600
  env_per_collector: 64
  frames_per_batch: 4096
optim:
  lr: 2.0e-3
  gamma: 0.95
  batch_size: 512
  epochs: 5
logger:
  eval_iter: 51_200
  num_test_episodes: 500
  num_test_envs: 500
