# @package _global_
# Many envs, a short horizon and little first noise keep the cheetah from learning to run on its back.
device: cpu
env:
  name: HalfCheetah-v5
  normalize_observation: true
  normalize_reward: true
collector:
  total_frames: 1_000_000
  env_per_collector: 16
  frames_per_batch: 2048
optim:
  gamma: 0.98
network:
  log_std_init: -1.0
loss:
  gae_lambda: 0.92
logger:
  eval_iter: 100_000
  num_test_episodes: 20
