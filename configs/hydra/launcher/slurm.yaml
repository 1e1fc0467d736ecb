# What hydra/launcher=submitit_slurm means here.
defaults:
  - submitit_slurm
  - _self_

cpus_per_task: ${threads}
max_num_timeout: 100  # times that a job is requeued at its time limit
additional_parameters:
  requeue: true  # Some clusters do not requeue by default.
