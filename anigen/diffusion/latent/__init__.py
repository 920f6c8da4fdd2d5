"""The same diffusion, in the latents of a frozen autoencoder (Rombach et al. 2022).

`views` plans how each picture is augmented, `store` encodes those views once, and `batches` draws from them.
"""
