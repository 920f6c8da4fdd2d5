# Write a model as other tools run it.
#
#   anigen export run=runs/gan out=gan.onnx

defaults:
  - _self_
  - quiet

run: null         # a run's folder, or an exported model.safetensors
checkpoint: null  # a snapshot of the run: best, or its kimg; by default the latest
format: null      # onnx for a StyleGAN's generator; diffusers, a folder, for a diffusion model
out: null         # a file or a folder; by default beside the weights
overwrite: false  # allow replacing another model
text_encoder: null  # with model.text: a folder that holds a copy of that encoder
