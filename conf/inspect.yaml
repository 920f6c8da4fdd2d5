# Show what a dataset holds: its funnel, its commonest tags and a contact sheet.
#
#   python -m data_prep inspect data=data/portraits

defaults:
  - _self_
  - quiet

data: null  # a dataset, a folder of pictures, or WebDataset shards
out: null   # the sheet's file or folder; by default under samples/
top: 30     # tags to list
