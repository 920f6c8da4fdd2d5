# Every command includes this: Hydra writes no folders or logs of its own.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${oc.env:ANIGEN_SWEEPS}
    subdir: .
