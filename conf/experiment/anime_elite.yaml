# @package _global_
# Anime-Elite's published recipe: 65.66M parameters with its 512 tags. It is the baseline of docs/figures.md.
defaults:
  - override /model: diffusion

name: anime_elite
resolution: 96
batch: 16
kimg: 500  # 50 epochs of its 10,000 faces

model:
  patch: 1
  widths: [96, 192, 320, 384]
  layers: 2
  attention: [false, true, true, false]
  conditioning: cross_attention
  max_tags: 512
  prediction: epsilon
  shift: 0
  focus: [0, 1]
  stratified: false
  dropout: 0
  mirror: false
  augment: 0
  drop_prompt: 0.1
  thin_prompt: 0
  optimizer: adamw
  lr: 1.0e-4
  betas: [0.9, 0.999]
  weight_decay: 1.0e-6
  warmup_steps: 0
  decay_steps: 0
  ema_gamma: 0
