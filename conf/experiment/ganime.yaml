# @package _global_
# GANime's transformer, as its author meant it: each frame sees all of itself, and the model's own frames do take over.
# It is the baseline of docs/figures.md. Its tokeniser is experiment=ganime_vqgan.
defaults:
  - override /model: video

name: ganime
batch: 8
kimg: 14000  # 500 epochs of its 28,000 training clips

model:
  pretrained: gpt2-medium
  layout: sequence
  dropout: 0.1
  previous: 5
  frames: 22
  unroll: 22                  # a whole clip
  own_steps: [700000, 700000] # after 200 of the 500 epochs
  reverse: false
  optimizer: adamw
  lr: 1.0e-4
  betas: [0.9, 0.999]
  weight_decay: 1.0e-4
  warmup_steps: 262500        # 15% of the run
  decay_steps: 0
  cosine_steps: 1487500
  ema_gamma: 0
