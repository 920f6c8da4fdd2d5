# @package _global_
# NVIDIA's StyleGAN2-ADA with its `auto` configuration, whose widths, batch and gamma follow the resolution.
defaults:
  - override /model: stylegan

name: stylegan2_ada
size: base

model:
  preset: published
  mirror: false
  drop_prompt: 0
  thin_prompt: 0
