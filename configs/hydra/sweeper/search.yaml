# What hydra/sweeper=optuna means here.
defaults:
  - optuna
  - _self_

direction: maximize
max_failure_rate: 1.0  # A diverged trial does not end the study.
n_trials: 40
n_jobs: 4  # trials proposed at a time
sampler:
  seed: 0  # A second launch proposes the same trials, and so finds them finished.
