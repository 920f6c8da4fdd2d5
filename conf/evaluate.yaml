# Score a model against real pictures: FD, KID, precision, recall and copying.
#
#   anigen evaluate run=runs/faces data=data/faces
#
# Samples take the tags of real pictures, without guidance unless it is set.

defaults:
  - _self_
  - sampling
  - quiet

run: null          # a run's folder, or an exported model.safetensors
checkpoint: null   # a snapshot of the run: best, or its kimg; by default the latest
data: null         # the real pictures; by default those that the run trained on
count: 2048        # samples; FD compares only at equal counts
references: 10000  # real pictures, at most
extractor: facebook/dinov2-small  # a DINOv2 model on the Hub, or a folder that holds one
out: null          # the report's folder; by default evaluations/ in the run
device: auto       # or cpu, cuda, cuda:1, mps
