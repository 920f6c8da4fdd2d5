# @package _global_
# GANime's tokeniser: a token for each 8 px, from a codebook as large as GPT-2's vocabulary, and no critic.
defaults:
  - override /model: vqgan

name: ganime_vqgan
resolution: 128x64
batch: 64

model:
  patch: 1
  widths: [64, 128, 256, 256]
  layers: 1
  attention: true
  quantiser: codebook
  codes: 50257
  code_width: 128
  normalised: false
  vgg: timm/vgg19.tv_in1k
  perceptual: 4
  perceptual_kind: l1
  perceptual_every: 1
  adversarial: 0
  mirror: false
  optimizer: adamw
  lr: 3.0e-5
  betas: [0.5, 0.9]
  warmup_steps: 0
  decay_steps: 0
  ema_gamma: 0
