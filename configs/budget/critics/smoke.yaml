# @package _global_
network:
  critic_hidden_sizes: [32, 32]
