family: stylegan
preset: tuned           # fills in each null below; or `published`, NVIDIA's rules

# The networks. `size` and the resolution choose these.
widths: null            # the generator's channels at each level, coarsest first
d_widths: null          # the discriminator's; by default the same
z_dim: null
w_dim: null
mapping_layers: null    # 2
d_mapping_layers: null  # in the discriminator's embedding of tags
clamp: null             # the bound on activations that fp16 needs

# Tags.
conditional: null       # true learns the dataset's tags, and takes prompts
max_tags: 512           # the commonest tags form the vocabulary
drop_prompt: 0.1        # share of pictures that train without tags
thin_prompt: 0.2        # share of pictures that train on only some of their tags

# Regularisation. A weight of 0 turns a term off.
r1_gamma: null          # the penalty on the discriminator's gradient; it grows with the resolution
r1_interval: 16         # steps
path_weight: null       # path length regularisation, which smooths the latent space
path_interval: 4        # steps
mixing: null            # share of batches whose styles come from two latents

# Augmentation.
mirror: true            # real pictures are mirrored at random; turn it off for text or asymmetric characters
ada_target: 0.6         # the mean sign of real logits that augmentation holds
ada_kimg: null          # in which its probability can rise from 0 to 1
ada_limit: 0.8          # its highest probability, above which augmentations show in samples; 0 turns it off

# The optimisers.
lr: null                # lower for wider networks
d_lr: null              # the discriminator's; by default twice that
ema_kimg: null          # the half-life of the generator's average
ema_ramp: null          # which is at most this share of the images seen; 0 is no such bound
freeze_d: 0             # with init=, the discriminator's first layers that stay fixed, such as 10 or 13
