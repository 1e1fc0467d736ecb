# @package _global_
env:
  max_episode_steps: 30

collector:
  total_frames: 192

replay_buffer:
  size: 1_024

optim:
  gradient_steps: 64
  updates_per_episode: 4
