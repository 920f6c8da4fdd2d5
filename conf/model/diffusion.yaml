family: diffusion

# The network. `size` and the resolution choose these.
patch: null         # the UNet works on patches of this many pixels a side
widths: null        # channels at each level, finest first
layers: null        # residual blocks at each level
attention: null     # whether each level has it
conditioning: null  # tags join the time `embedding` (the default), or enter by `cross_attention`
max_tags: 4096      # the commonest tags form the vocabulary; 0 trains without tags
text: null          # take free text instead, through this frozen CLIP or SigLIP: google/siglip-base-patch16-224
geometry: null      # true tells it each crop's place, zoom and original size, so random crops still sample whole pictures

# The noise.
prediction: null    # v (the default) or epsilon
shift: null         # added to the cosine schedule's log signal-to-noise ratio; lower at higher resolutions
focus: [1.5, 0.75]  # training favours levels this much cleaner, and this spread out; [0, 1] is uniform
stratified: true    # spread each batch evenly over the noise levels

# More weight for what it gets wrong, inside the boxes that `crop` recorded.
region_weight: null # 1 is the plain loss
regions: null       # hands (the default), faces or both

# Regularisation. The dataset's size chooses dropout and augment.
dropout: null
mirror: true        # the network is told of mirroring and warping, so neither shows in samples
augment: null       # share of pictures that are zoomed, turned and shifted
drop_prompt: 0.1    # share of pictures that train without tags, which guidance needs
thin_prompt: 0.2    # share of pictures that train on only some of their tags

# The optimiser.
optimizer: muon     # with AdamW for what is not a hidden matrix; or adamw for everything
lr: null
betas: [0.9, 0.99]  # AdamW's
weight_decay: 0.01
warmup_steps: 100
decay_steps: 5000   # from here the rate falls as the inverse square root of the step; 0 keeps it constant
ema_gamma: 6.94     # the average spans about a tenth of the run; 16.97 a twentieth; 0 samples the raw weights
