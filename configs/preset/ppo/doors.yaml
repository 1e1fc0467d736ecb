# @package _global_
device: cpu
env:
  name: sotarl.common.envs.tasks:Doors
  action_mask: true
collector:
  total_frames: 80_000
  env_per_collector: 32
  frames_per_batch: 768
optim:
  lr: 5.0e-3
  batch_size: 768
  epochs: 4
network:
  recurrent: gru
  recurrent_size: 32
  hidden_sizes: [32]
loss:
  # With 0.01, one seed settled on a wrong door for one of the signs.
  entropy_coeff: 0.05
logger:
  eval_iter: 10_000
  num_test_episodes: 100
