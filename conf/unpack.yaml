# Write a dataset's pictures and tags as other tools take them, without the excluded samples.
#
#   python -m data_prep unpack data=data/faces out=lora/10_faces
#   python -m data_prep unpack data=data/faces out=faces.zip layout=nvidia

defaults:
  - settings
  - quiet
