# @package _global_
optim:
  utd_ratio: 2
