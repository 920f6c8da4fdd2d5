# Detect and crop faces, portraits, figures or hands from illustrations or episodes, into WebDataset shards.
#
#   python -m data_prep crop source=art/ out=data/portraits crop=portrait resolution=512
#
# Repeating the command continues it, or follows what has changed in the source.

defaults:
  - settings
  - crop: portrait
  - detector: yolo
  - quiet
