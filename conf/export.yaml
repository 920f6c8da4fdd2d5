# Write a model as a file that other tools run.
#
#   anigen export run=runs/gan out=gan.onnx

defaults:
  - _self_
  - quiet

run: null         # a run's folder, or an exported model.safetensors
checkpoint: null  # a snapshot of the run: best, or its kimg; by default the latest
format: onnx      # of a StyleGAN's generator
out: null         # a file or a folder; by default beside the weights
overwrite: false  # allow replacing another model
