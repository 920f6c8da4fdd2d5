# Rank a dataset, the most suspect first: ranking.csv, and review.html to look through.
#
#   python -m data_prep rank data=data/faces
#   python -m data_prep rank data=data/faces run=runs/gan
#
# It compares pretrained features, and with run= also those of that GAN's discriminator.

defaults:
  - settings
  - quiet
