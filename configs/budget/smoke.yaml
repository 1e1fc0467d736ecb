# @package _global_
# Every code path, in seconds. It learns nothing. Each loop adds its own smoke.yaml.
network:
  hidden_sizes: [32, 32]
  conv_channels: [4, 4, 4]

logger:
  log_iter: 64
  eval_iter: 128
  num_test_episodes: 2
  max_test_steps: 200

checkpoint:
  interval: 128
