# @package _global_
# Each job of a sweep is a SLURM job, with a task and a card for each of its devices. It needs anigen[sweeps], and a
# run folder and an ANIGEN_CACHE that all the machines see.
#
#   python train.py -m launcher=slurm hydra.launcher.partition=gpu model.lr=1e-3,2e-3
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    nodes: ${trainer.num_nodes}
    tasks_per_node: ${trainer.devices}
    gpus_per_node: ${trainer.devices}
    cpus_per_task: 8
    timeout_min: 1440
    max_num_timeout: 20  # a job that runs out of time is queued again, and continues from its checkpoint
