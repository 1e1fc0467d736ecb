# @package _global_
# For any task on a CPU: a higher rate, a shorter horizon, no entropy bonus, and normalised observations and rewards.
device: cpu
env:
  normalize_observation: true
  normalize_reward: true
collector:
  total_frames: 500_000
optim:
  lr: 1.0e-3
  gamma: 0.98
network:
  log_std_init: -0.5
loss:
  gae_lambda: 0.95
  entropy_coeff: 0.0
logger:
  eval_iter: 50_000
