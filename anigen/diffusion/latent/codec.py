"""An autoencoder's latents, standardised, as the space in which diffusion runs."""

import torch
from torch import Tensor, nn

from anigen.diffusion.codec import Shape
from anigen.diffusion.latent.config import Config
from anigen.pretrained.autoencoder import Autoencoder, shared_autoencoder
from anigen.runtime.errors import UserError
from anigen.runtime.files import user_path


class LatentCodec(nn.Module):
    """It holds each channel's mean and spread over the training pictures, and finds the autoencoder when needed."""

    mean: Tensor
    spread: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.source, self.located = config, config.autoencoder, False
        self.register_buffer("mean", torch.zeros(config.latent_channels, 1, 1))
        self.register_buffer("spread", torch.ones(config.latent_channels, 1, 1))

    def autoencoder(self, device: torch.device, copy: str | None = None) -> Autoencoder:
        """The one that the model trained with. A `copy` that proves to be that one is used from then on."""
        found = shared_autoencoder(source := copy or self.source, "autoencoder", device)
        if not found.matches(self.config.autoencoder_checksum):
            raise UserError(
                f"{source} does not hold the weights that this model trained with, those of "
                f"{self.config.autoencoder}. Name a copy of them with autoencoder=."
            )
        # A folder is remembered in full, since the program may change its own.
        self.source, self.located = str(path.absolute()) if (path := user_path(source)).is_dir() else source, True
        return found

    def shape(self, resolution: tuple[int, int]) -> Shape:
        factor = self.config.latent_factor
        return self.config.latent_channels, resolution[1] // factor, resolution[0] // factor

    def standardised(self, latents: Tensor) -> Tensor:
        return (latents.float() - self.mean) / self.spread

    def encode(self, pictures: Tensor) -> Tensor:
        return self.standardised(self.autoencoder(pictures.device).encode(pictures))

    def decode(self, x: Tensor) -> Tensor:
        return self.autoencoder(x.device).decode(x * self.spread + self.mean)

    def clip(self, x: Tensor) -> Tensor:
        return x
