# @package _global_
# For an agent of your own, whose config is an OffPolicyConfig.
defaults:
  - /shared/off_policy
  - _self_
  - /preset: null
  - /budget: full
  - optional /budget/off_policy: ${budget}
