# @package _global_
# examples/quadruped.py learns to walk on a CPU. Run it in the repository's folder.
# For so few frames: small networks, a short horizon, larger steps and less noise than rsl_rl's recipe.
defaults:
  - /preset/ppo/robot
  - _self_

device: cpu
env:
  library: mujoco_batch
  name: examples.quadruped:Quadruped
collector:
  total_frames: 491_520
  env_per_collector: 128
optim:
  gamma: 0.95
  target_kl: 0.025
  epochs: 4
  batch_size: 1024
network:
  hidden_sizes: [64, 64]
  log_std_init: -0.9
loss:
  gae_lambda: 0.8
  clip_value: false
  entropy_coeff: 0.0
compile:
  compile: false  # The run is too short to repay it.
logger:
  log_iter: 30_720
  eval_iter: 122_880
  num_test_episodes: 20
  num_test_envs: 20
  info_keys: [velocity_error, fell]
checkpoint:
  interval: 122_880
