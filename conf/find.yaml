# Rank a dataset by likeness to a few pictures of a character or a style, to tag or keep the matches.
#
#   python -m data_prep find data=data/faces like=my_pictures
#   python -m data_prep find data=data/faces like=my_pictures count=120 tag=akane

defaults:
  - settings
  - quiet
