# @package _global_
env:
  name: BreakoutNoFrameskip-v4

collector:
  total_frames: 10_000_000

network:
  hidden_sizes: [512]
  activation: relu

logger:
  log_iter: 10_000
  eval_iter: 250_000
  max_test_steps: 27_000  # 30 minutes of play
  test_epsilon: 0.05  # a deterministic player can repeat itself for ever

checkpoint:
  interval: 250_000
