# @package _global_
# For an agent of your own, whose config is an OnPolicyConfig.
defaults:
  - /shared/rollouts
  - _self_
  - /preset: null
  - /budget: full
  - optional /budget/on_policy: ${budget}

collector:
  frames_per_batch: 2048
