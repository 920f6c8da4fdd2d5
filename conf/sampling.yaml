batch: null       # pictures drawn at once; larger is faster, and changes a picture only by rounding

# For diffusion.
negative: null    # tags to steer away from
steps: null       # 20
solver: null      # dpm++sde (the default), dpm++, unipc or ddim
guidance: null    # how hard to follow the prompt: 2.5 when sampling; 1 is none
interval: null    # the noise levels, as noise over signal, at which guidance acts: [0.3,1000]
view: null        # with model.geometry: a crop's x and y, from 0 to 1, and its zoom: [0.5,0.5,1], the whole
text_encoder: null  # with model.text: a folder that holds a copy of that encoder

# For StyleGAN.
truncation: null  # 1; lower, such as 0.7, gives cleaner and less varied pictures
