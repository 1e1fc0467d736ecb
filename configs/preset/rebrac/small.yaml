# @package _global_
# For any dataset on a CPU: smaller networks than the paper's, with observations and rewards on one scale.
device: cpu
env:
  normalize_observation: true
  normalize_reward: true
optim:
  lr: 2.0e-3
  cosine_lr: true
  gamma: 0.98
  batch_size: 128
  target_update_polyak: 0.97
  gradient_steps: 20_000
network:
  hidden_sizes: [64, 64]
loss:
  cloning_weight: 0.01
  critic_cloning_weight: 0.001
logger:
  eval_iter: 10_000
  num_test_episodes: 50
  num_test_envs: 50
