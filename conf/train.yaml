# Train a model, or continue its run. With no settings, it trains on the built-in drawings.
#
#   python train.py model=diffusion data.path=data/faces run=runs/faces minutes=10
#
# A null is chosen to suit the data and the device, or kept from the run that is being continued.

defaults:
  - _self_
  - model: diffusion
  - trainer: default
  - logger: wandb
  - prune: none
  - experiment: null
  - quiet
  - sweep: null
  - launcher: null

run: null            # the run's folder; by default runs/<name>-<dataset>
name: null           # by default the model's family
init: null           # a run or an export to fine-tune
checkpoint: null     # which snapshot of `init`: best, or its kimg
kimg: null           # stop after this many thousand images in all
minutes: null        # or after this much training in all
size: null           # tiny, small or base; tiny on a CPU, else base
resolution: null     # 64, or width x height such as 128x256
random_crop: null    # true crops pictures of another shape anywhere, instead of at the centre
zoom: null           # also zoom in by up to this much, or `native` for patches of the pictures' own pixels
batch: null          # over all devices
seed: 0
dry_run: false       # only say what would be trained
rank_by: null        # under -m, the column of metrics.csv that ranks the jobs: fd, else psnr, else loss

data:
  path: null         # a dataset, a folder or archive of pictures, or WebDataset shards
  mix: null          # further datasets and their shares of training, such as data/figures:0.3,data/hands:0.1
  balance: null      # show pictures with rare tags more often: 1 evens tags out, up to tenfold; 0.5 goes halfway
  cache_gb: 1.0      # a dataset smaller than this, decoded, stays on the device
  workers: null      # processes that decode a larger one

log_steps: 50        # between rows of metrics.csv
save_minutes: 5      # between checkpoints; each snapshot saves one too
snapshot_kimg: null  # between snapshots; by default after 0.5, 1, 2, 3, 5, 10, 20 and 30 minutes, then hourly

evaluate:
  count: 0           # samples that score each snapshot, such as 2048; the lowest FD is kept as `best`
  extractor: facebook/dinov2-small
