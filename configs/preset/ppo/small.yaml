# @package _global_
# For any task on a CPU: eight envs, a higher rate, a shorter trace, and normalised observations and rewards.
device: cpu
env:
  normalize_observation: true
  normalize_reward: true
collector:
  total_frames: 300_000
  env_per_collector: 8
  frames_per_batch: 2048
optim:
  lr: 1.0e-3
  batch_size: 128
network:
  log_std_init: -0.5
loss:
  gae_lambda: 0.9
logger:
  eval_iter: 25_000
# A teacher may plan far ahead, which a short horizon would unlearn. And a good one leaves only small gains,
# which the noise of a short rollout would hide.
with_teacher:
  collector.total_frames: [300_000, 1_200_000]
  collector.frames_per_batch: [2048, 8192]
  optim.gamma: [0.99, 0.999]
  optim.batch_size: [128, 512]
  loss.gae_lambda: [0.9, 0.95]
  imitation.noise: [null, 0.3]
  logger.eval_iter: [25_000, 100_000]
