# Written by anigen, as a record: the checkpoint holds the settings that the run continues with.
run: video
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
zoom: null
batch: 4
seed: 0
dry_run: false
rank_by: null
log_steps: 4
save_minutes: 5.0
snapshot_kimg: null
data:
  path: clips
  mix: null
  balance: null
  cache_gb: 1.0
  workers: null
model:
  family: video
  vqgan: tokens
  tokeniser:
    patch: 2
    widths:
    - 8
    layers: 1
    attention: false
    quantiser: fsq
    levels:
    - 4
    - 4
    - 3
    codes: 1024
    code_width: 8
    normalised: true
    vgg: vgg16.tv_in1k
    perceptual: 0.0
    perceptual_kind: lpips
    perceptual_every: 4
    adversarial: 0.0
    adversarial_steps: 1
    critic_width: 8
    mirror: true
    optimizer: adamw
    lr: 0.002
    betas:
    - 0.9
    - 0.99
    warmup_steps: 2
    decay_steps: 2000
    ema_gamma: 0.0
  pretrained: null
  layout: stacked
  group: 1
  width: 8
  layers: 1
  heads: 2
  dropout: 0.0
  previous: 0
  frames: 3
  unroll: 1
  own_steps:
  - 200
  - 1000
  own_share: 1.0
  reverse: true
  optimizer: muon
  lr: 0.02
  betas:
  - 0.9
  - 0.99
  weight_decay: 0.01
  warmup_steps: 2
  decay_steps: 5000
  cosine_steps: 0
  ema_gamma: 16.97
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: null
  compile: null
  graph: true
  accumulate: 1
  gradient_checkpointing: false
  shard: false
  memory_gb: null
logger:
  mode: disabled
  project: anigen
  entity: null
evaluate:
  count: 0
  extractor: facebook/dinov2-small
prune:
  rounds: 0
  fraction: 0.01
  every_kimg: null
  score: combined
