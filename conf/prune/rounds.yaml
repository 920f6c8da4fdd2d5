rounds: 5         # in each, a GAN ranks its pictures and leaves out the most suspect; the dataset is not changed
fraction: 0.01    # of those that are left
every_kimg: null  # between rounds: 50, or two passes if that is more
score: combined   # see `python -m data_prep rank --help`
