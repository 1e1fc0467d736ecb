# @package _global_
# For an agent of your own, whose config is an OfflineConfig.
defaults:
  - /shared/offline
  - _self_
  - /preset: null
  - /budget: full
  - optional /budget/offline: ${budget}
