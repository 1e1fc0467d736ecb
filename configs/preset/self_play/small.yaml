# @package _global_
# For any small game on a CPU. Only the budget changes with the game.
device: cpu
collector:
  total_frames: 300_000
  frames_per_batch: 2048
optim:
  lr: 2.0e-3
  batch_size: 256
network:
  hidden_sizes: [256, 128]
logger:
  eval_iter: 100_000
