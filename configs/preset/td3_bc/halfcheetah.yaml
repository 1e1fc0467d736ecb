# @package _global_
# For a small dataset on a CPU: smaller networks than the paper's, and normalised observations.
device: cpu
env:
  name: HalfCheetah-v5
  normalize_observation: true
optim:
  lr: 1.0e-3
  gamma: 0.98
  gradient_steps: 30_000
network:
  hidden_sizes: [128, 128]
logger:
  eval_iter: 15_000
  num_test_episodes: 50
