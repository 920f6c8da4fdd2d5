# Written by anigen, as a record: the checkpoint holds the settings that the run continues with.
run: run
name: null
init: null
checkpoint: null
kimg: 0.16
minutes: null
size: tiny
resolution:
- 16
- 16
batch: 4
seed: 0
dry_run: false
log_steps: 50
save_minutes: 5.0
snapshot_kimg: null
data:
  path: data
  cache_gb: 1.0
  workers: null
model:
  family: diffusion
  patch: 2
  widths:
  - 8
  layers: 1
  attention:
  - true
  conditioning: embedding
  max_tags: 4096
  prediction: v
  shift: 0.0
  focus:
  - 1.5
  - 0.75
  stratified: true
  dropout: 0.1
  mirror: true
  augment: 0.6
  drop_prompt: 0.1
  thin_prompt: 0.2
  optimizer: muon
  lr: 0.05
  betas:
  - 0.9
  - 0.99
  weight_decay: 0.01
  warmup_steps: 100
  decay_steps: 5000
  ema_gamma: 6.94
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
