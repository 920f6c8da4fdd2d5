# Score a model against real pictures: FD, KID, precision, recall, copying and tag adherence.
#
#   anigen evaluate run=runs/faces data=data/faces
#
# Samples take the tags of real pictures, without guidance unless it is set. An in-betweener or a tokeniser is
# scored on held-out frames instead, by PSNR, SSIM and LPIPS, beside baselines.

defaults:
  - _self_
  - sampling
  - quiet

run: null          # a run's folder, or an exported model.safetensors
checkpoint: null   # a snapshot of the run: best, or its kimg; by default the latest
data: null         # the real pictures; by default those that the run trained on
count: null        # 2048 samples, and FD compares only at equal counts; or 128 held-out clips or frames
references: 10000  # real pictures, at most
extractor: facebook/dinov2-small  # a DINOv2 model on the Hub, or a folder that holds one
out: null          # the report's folder; by default evaluations/ in the run
device: auto       # or cpu, cuda, cuda:1, mps

vgg: timm/vgg16.tv_in1k  # for LPIPS; or a copy of its model.safetensors
frames: null       # between an in-betweener's key frames: 8
resolution: null   # the larger one at which it is also scored; by default the dataset's own
