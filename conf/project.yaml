# Find the styles with which a StyleGAN draws a real picture, so that it can be edited.
#
#   anigen project run=runs/gan image=me.png out=me/
#   python sample.py run=runs/gan latent=me/latent.safetensors edit=blonde:1

defaults:
  - _self_
  - quiet

run: null            # a run's folder, or an exported model.safetensors
checkpoint: null     # a snapshot of the run: best, or its kimg; by default the latest
image: null
out: null            # by default a new folder under samples/
face: false          # crop to the largest face first
face_detector: null  # a local YOLO model or cascade for that; by default deepghs' anime one on the Hub
margins: [0.4, 0.6, 0.4, 0.3]  # around the face, as in the GAN's dataset: these are crop=portrait's
prompt: ""           # the picture's tags, for a conditional GAN
steps: 500
tether: 0.1          # holds the layers' styles together: lower fits more closely, higher edits better
vgg: timm/vgg16.tv_in1k  # for LPIPS; or a copy of its model.safetensors
seed: 0
device: auto         # or cpu, cuda, cuda:1, mps
overwrite: false     # allow replacing another projection
