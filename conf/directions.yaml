# Learn a named latent direction of a StyleGAN from examples that have an attribute.
#
#   anigen directions run=runs/gan name=blonde tag="blonde hair"
#   anigen directions run=runs/gan name=watercolour positives=artist/

defaults:
  - _self_
  - quiet

run: null         # a run's folder, or an exported model.safetensors
checkpoint: null  # a snapshot of the run: best, or its kimg; by default the latest
name: null        # it is kept as directions/<name>.safetensors in the run
positives: null   # a folder or dataset of pictures with the attribute, cropped as the GAN's were
tag: null         # or those pictures of a dataset that have these tags
data: null        # that dataset; by default the one that the run trained on
method: advstyle  # or interfacegan, ganspace, sefa
component: null   # ganspace and sefa: this one, from 0, in place of the one most like the examples
layers: null      # the styles that it moves, coarsest first, such as 4-9; by default all
prompt: ""        # tags for a conditional GAN to draw with meanwhile
steps: 300
batch: 16
identity: 1.0     # advstyle: higher changes less of the picture
seed: 0
device: auto      # or cpu, cuda, cuda:1, mps
overwrite: false  # allow replacing a direction that was made otherwise
