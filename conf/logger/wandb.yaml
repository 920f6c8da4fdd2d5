mode: offline  # files in the run's folder; online uploads them, after `wandb login`
project: anigen
entity: null
