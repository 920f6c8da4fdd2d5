# Add model-labelled tags to a dataset, with a WD tagger.
#
#   python -m data_prep tag data=data/portraits
#
# A sample keeps its own tags. Tagging again replaces only those that a model gave.

defaults:
  - _self_
  - quiet

data: null  # a dataset's folder
tagger: SmilingWolf/wd-swinv2-tagger-v3  # on the Hub, or a folder with its config, weights and selected_tags.csv
threshold: 0.35
character_threshold: 0.85
batch: 16
device: auto  # or cpu, cuda, cuda:1, mps
cluster: null  # a Dask scheduler's address; or local, for a worker on each GPU
