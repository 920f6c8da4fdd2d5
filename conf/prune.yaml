# Leave samples out of training. Nothing is deleted, and each round can be undone.
#
#   python -m data_prep prune data=data/faces fraction=0.01
#   python -m data_prep prune data=data/faces list=decisions.csv
#
# With only data=, it lists the rounds.

defaults:
  - _self_
  - quiet

data: null      # a dataset's folder
fraction: null  # the worst share of the ranking, such as 0.01
count: null     # or the worst so many
list: null      # decisions from review.html or a run's pruning/; those to keep are spared by fraction and count
ranking: null   # by default the dataset's ranking.csv
undo: null      # a round's number, or last
compact: null   # a folder for a copy without the excluded samples, for other tools
