# Written by anigen, as a record: the checkpoint holds the settings that the run continues with.
run: gan
name: null
init: null
checkpoint: null
kimg: 0.16
minutes: null
size: tiny
resolution:
- 8
- 8
random_crop: false
batch: 4
seed: 0
dry_run: false
log_steps: 50
save_minutes: 5.0
snapshot_kimg: null
data:
  path: cropped
  cache_gb: 1.0
  workers: null
model:
  family: stylegan
  widths:
  - 4
  - 4
  d_widths:
  - 4
  - 4
  z_dim: 4
  w_dim: 4
  mapping_layers: 2
  d_mapping_layers: 8
  clamp: null
  conditional: false
  preset: tuned
  max_tags: 512
  drop_prompt: 0.1
  thin_prompt: 0.2
  r1_gamma: 0.5
  r1_interval: 16
  path_weight: 0.0
  path_interval: 4
  mixing: 0.0
  mirror: true
  ada_target: 0.6
  ada_kimg: 100.0
  ada_limit: 0.8
  lr: 0.008
  d_lr: 0.016
  ema_kimg: 10.0
  ema_ramp: 0.05
  freeze_d: 0
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: null
  compile: null
  graph: true
  accumulate: 1
  gradient_checkpointing: false
  memory_gb: null
logger:
  mode: disabled
  project: anigen
  entity: null
evaluate:
  count: 0
  extractor: facebook/dinov2-small
prune:
  rounds: 1
  fraction: 0.01
  every_kimg: 0.08
  score: combined
