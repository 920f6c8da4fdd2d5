family: vqgan

# The network. `size` and the resolution choose the nulls.
patch: null             # it works on patches of this many pixels a side
widths: null            # channels at each level, finest first; each further level doubles a token's side
layers: null            # residual blocks at each level
attention: false        # at the coarsest level

# The codes.
quantiser: fsq          # rounds each latent channel; or a learned codebook
levels: [8, 5, 5, 5]    # fsq: each channel's, whose product is the number of codes
codes: 1024             # codebook: their number,
code_width: 8           # their length,
normalised: true        # and whether they lie on a sphere and start again when unused

# The losses, beside L1.
vgg: timm/vgg16.tv_in1k # or timm/vgg19.tv_in1k, or a copy of either's model.safetensors
perceptual: null        # weight: 1, or 0 on the built-in drawings; 0 needs no VGG
perceptual_kind: lpips  # or l1, GANime's distance between raw features
perceptual_every: null  # only every nth picture of a batch goes through VGG
adversarial: 0.3        # the critic's push on each picture, as a share of L1's; 0 trains no critic
adversarial_steps: 100  # that push rises from nothing at this step to its full size at twice this
critic_width: null
mirror: true

# The optimiser.
optimizer: muon         # with AdamW for what is not a hidden matrix; or adamw for everything
lr: 2.0e-3
betas: [0.9, 0.99]      # AdamW's
warmup_steps: 50
decay_steps: 2000       # from here the rate falls as the inverse square root of the step; 0 keeps it constant
ema_gamma: 16.97        # the average spans about a twentieth of the run; 0 uses the raw weights
