negative: null  # tags to steer away from
steps: null     # 20
solver: null    # dpm++ (the default), dpm++sde, unipc or ddim
guidance: null  # how hard to follow the prompt; 1 is none
interval: null  # the noise levels, as noise over signal, at which guidance acts
batch: null     # pictures drawn at once; larger is faster, and changes a picture only by rounding
