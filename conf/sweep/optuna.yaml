# @package _global_
# Optuna chooses each job's values from the results so far. It needs anigen[sweeps].
#
#   python train.py -m sweep=optuna "model.lr=tag(log,interval(1e-4,1e-2))" hydra.sweeper.n_trials=20 kimg=50
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: minimize  # a score for which higher is better, such as psnr, is given to it negated
    n_trials: 20
    n_jobs: 1            # jobs at a time; raise it with launcher=slurm
    sampler:
      seed: 0            # so a repeated command asks for the same jobs, and finds them finished
