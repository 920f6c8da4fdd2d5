family: video

vqgan: null             # the tokeniser's run or export, which is required
pretrained: null        # start from gpt2, gpt2-medium, gpt2-large, gpt2-xl or a folder; by default from scratch

# The network. `size` chooses the nulls.
layout: stacked         # a position holds its part of every frame; or sequence, GANime's frame after frame
group: null             # tokens a side that share a position
width: null
layers: null
heads: null
dropout: 0
previous: 0             # frames before the target that it sees, beside the key frames
frames: null            # the most frames between two key frames, in training

# With previous frames, training predicts several in turn, and comes to see its own in place of the true ones.
unroll: null            # that many: 4
own_steps: [200, 1000]  # the chance of its own rises from 0 at the first of these steps
own_share: 1.0          # to this at the second
reverse: true           # half the spans run backwards

# The optimiser.
optimizer: muon         # with AdamW for what is not a hidden matrix; or adamw for everything
lr: 3.0e-3
betas: [0.9, 0.99]      # AdamW's
weight_decay: 0.01
warmup_steps: 100
decay_steps: 5000       # from here the rate falls as the inverse square root of the step; 0 keeps it constant
cosine_steps: 0         # above 0, the rate also falls to nothing over this many steps after the warm-up
ema_gamma: 16.97        # the average spans about a twentieth of the run; 0 samples the raw weights
