defaults:
  - shared/on_policy
  - shared/ppo
  - shared/mujoco_on_policy
  - _self_
  - preset: null
  - budget: full
  - optional budget/on_policy: ${budget}
  - optional budget/ppo: ${budget}
