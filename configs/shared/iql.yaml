# @package _global_
optim:
  target_update_polyak: 0.995

loss:
  expectile: 0.7
  temperature: 3.0
  scale_rewards: true
  reward_shift: 0.0
