# List a model's tags, each with the number of pictures that taught it.
#
#   anigen tags run=runs/faces find=hair

defaults:
  - _self_
  - quiet

run: null  # a run's folder, or an exported model.safetensors
find: ""   # list only tags that contain this
