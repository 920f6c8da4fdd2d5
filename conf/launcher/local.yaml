# @package _global_
# submitit on this machine, all jobs at once: a rehearsal for launcher=slurm. It needs anigen[sweeps].
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  launcher:
    timeout_min: 1440
