# Draw pictures with a trained model.
#
#   python sample.py run=runs/faces prompt="blue hair, red eyes" seeds=0-15 out=samples/

defaults:
  - _self_
  - sampling
  - quiet

run: null         # a run's folder, or an exported model.safetensors
checkpoint: null  # a snapshot of the run: best, or its kimg; by default the latest
prompt: ""        # tags, parted by commas; `anigen tags` lists them
seeds: 0-15       # one picture each, such as 7 or 0-15,42
out: null         # by default a new folder under samples/
overwrite: false  # allow replacing pictures that were made with other settings
device: auto      # or cpu, cuda, cuda:1, mps

rows: null        # a labelled grid, such as rows=checkpoint columns=guidance:1,2,4; also steps, seed or another
columns: null     # option, and "prompt:blue hair|red hair". The one that is left out takes the seeds
upscaler: null    # a super-resolution model to pass each picture through, such as Real-ESRGAN's

image: null       # diffusion repaints part of this picture, once for each seed:
mask: null        # where this is white or transparent,
region: null      # or where a detector finds a hand or a face

keep: null            # a GAN writes only this many of the seeds: those that its discriminator finds least suspect
score: combined       # see `python -m data_prep rank --help`
data: null            # the real pictures to compare with; by default those that the run trained on

drop_hands: false     # leave out pictures in which a detector finds a hand
hand_detector: null   # a local YOLO model for that; by default deepghs' anime one on the Hub
hand_threshold: 0.35
face_detector: null   # likewise; or a cascade's .xml

# A StyleGAN's figures. Several truncations, such as truncation=0,0.5,1, make a sheet with a row for each seed.
edit: null        # directions and their strengths, such as blonde:1.5,short:-1; see `anigen directions`
strengths: null   # a column for each of these multiples of the edit, such as -1,0,1,2; with video=, a sweep
latent: null      # in place of seeds, a real picture's file from `anigen project`
mix: null         # seeds that lend their styles, one column each, such as 100-103
layers: null      # which styles they lend, coarsest first, such as 0-3; by default the fine ones. Or which an edit moves
video: null       # mp4 or gif: a loop through the seeds
frames: null      # from one seed to the next: 25; or between two key frames: 8
fps: null         # 25; or 24 with key frames

# An in-betweener takes key frames in place of a prompt and seeds.
first: null
last: null
keys: null        # or a folder of them, in the order of their names
hold: null        # frames for which each drawing stays: 2
detail: null      # false shows the tokens alone, without the key frames' own detail
