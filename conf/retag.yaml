# Add and remove tags. No shard is rewritten, and `prune undo=` takes an edit back.
#
#   python -m data_prep retag data=data/faces list=decisions.csv add=akane
#   python -m data_prep retag data=data/faces having="aqua hair" remove="aqua hair" add="blue hair"

defaults:
  - settings
  - quiet
