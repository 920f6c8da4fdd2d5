"""The settings of a latent diffusion model and of its sampling, and their defaults."""

import math
from typing import Annotated

from pydantic import Field

from anigen.diffusion import config
from anigen.models.provenance import Size
from anigen.runtime.settings import DERIVED, PATH_OR_HUB
from anigen.training.settings import Defaults

AUTOENCODER = "stabilityai/sd-vae-ft-mse"


class Config(config.Config):
    patch: int = Field(ge=1, le=16)
    """The UNet works on patches of this many latent cells a side."""
    autoencoder: Annotated[str, PATH_OR_HUB] = Field(AUTOENCODER, min_length=1)
    """A diffusers AutoencoderKL, or a pipeline that has one, on the Hub or in a folder."""
    latent_channels: Annotated[int, DERIVED] = Field(ge=1, le=1024)
    latent_factor: Annotated[int, DERIVED] = Field(ge=1, le=256)  # pixels in a cell's side
    autoencoder_checksum: Annotated[list[float], DERIVED]
    views: int = Field(ge=1, le=256)
    """Each picture is encoded up to this many times: plain, mirrored, then warped. More take longer to memorise."""


class Sampling(config.Sampling):
    autoencoder: str | None = Field(None, exclude=True)  # a path, which pictures should not record
    """A folder that holds a copy of the model's autoencoder."""


# Pixels that encoding may take, if that gives more views than the fewest: about 10 s of an H100, or 6 minutes of a CPU.
_GPU_PIXELS, _CPU_PIXELS = 10_500 * 256**2, 500 * 128**2
_MOST_VIEWS = 16
_SHIFT = -1.5  # latents have about twice the spread of pixels


def defaults(size: Size, cells: tuple[int, int], pictures: int) -> Defaults:
    """For latents of that width and height: the recipe for pictures that give the UNet as many patches."""
    pixel = config.defaults(size, (2 * cells[0], 2 * cells[1]), pictures)
    changes = {"patch": max(1, pixel.model["patch"] // 2), "shift": round(pixel.model["shift"] + _SHIFT, 2)}
    return pixel._replace(model=pixel.model | changes)


def default_views(resolution: tuple[int, int], pictures: int, on_cpu: bool) -> int:
    pixels, fewest = (_CPU_PIXELS, 1) if on_cpu else (_GPU_PIXELS, 2)
    return min(max(fewest, pixels // (pictures * math.prod(resolution))), _MOST_VIEWS)
