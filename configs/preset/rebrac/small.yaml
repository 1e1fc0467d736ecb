# @package _global_
# For any dataset on a CPU: smaller networks and batches than the paper's, a higher rate that falls to 0,
# faster targets, a shorter horizon, and normalised observations and rewards.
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
  cloning_weight: 0.03  # Raise it for narrow data, such as an expert's.
  critic_cloning_weight: 0.001
logger:
  eval_iter: 10_000
  num_test_episodes: 50
