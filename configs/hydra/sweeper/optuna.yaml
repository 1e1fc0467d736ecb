# A search: see docs/sweeps.md. The class is SearchSweeper, in sotarl.sweeps.search.sweeper.
defaults:
  - sampler: tpe
  - _self_

_target_: hydra_plugins.sotarl.SearchSweeper
metric: eval/reward  # A run's score is its last value.
direction: maximize
n_trials: 40
n_jobs: 4  # trials proposed at a time
seeds: 1  # of each trial, if none are listed: a count, or a list
confirm_seeds: 3  # new ones, for the best trials and the defaults
rungs: [0.25, 0.5]  # the shares of the budget at which a trial may be stopped
max_failure_rate: 1.0  # The search ends if a larger share of one batch fails.
params: {}  # each key's range
