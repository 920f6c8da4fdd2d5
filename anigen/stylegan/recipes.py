"""What the settings default to, for a size and a resolution. docs/stylegan.md gives the reasons."""

import math
from typing import Any

from anigen.errors import UserError
from anigen.settings import sides
from anigen.training.settings import Recipe, Size

_LEAST_CELLS, _MOST_CELLS = 4, 128  # of the coarsest level: on its shorter side, and in all


def levels(resolution: tuple[int, int]) -> int:
    """Halving goes on while the shorter side keeps 4 cells."""
    if (fitted := nearest_resolution(resolution)) != resolution:
        raise UserError(
            f"StyleGAN cannot draw at {sides(resolution)}: it doubles a grid of a few cells up to the picture. "
            f"Use resolution={sides(fitted)}, or powers of two such as 256 or 256x512."
        )
    return _halvings(resolution) + 1


def nearest_resolution(resolution: tuple[int, int]) -> tuple[int, int]:
    """The largest within `resolution` that halves down to a grid of a few cells."""
    cell = 2 ** _halvings(resolution)
    short = max(_LEAST_CELLS, min(resolution) // cell)
    width, height = (min(max(side // cell, short), _MOST_CELLS // short) * cell for side in resolution)
    return width, height


def _halvings(resolution: tuple[int, int]) -> int:
    return max(1, (min(resolution) // _LEAST_CELLS).bit_length() - 1)


def published(resolution: tuple[int, int], batch: int | None, transfer: bool) -> Recipe:
    """NVIDIA's `auto` configuration for one GPU."""
    side = min(resolution)
    batch = batch or max(1, min(32, 2 ** int(math.log2(4096 / side))))
    rate = 0.002 if side >= 1024 else 0.0025
    model = {
        **_networks(resolution, 32768 if side >= 512 else 16384, 512, latent=512),
        "r1_gamma": 0.0002 * math.prod(resolution) / batch,
        "path_weight": 2,
        "mixing": 0.9,
        "ada_kimg": 100 if transfer else 500,
        "lr": rate,
        "d_lr": rate,
        "ema_kimg": batch * 10 / 32,
        "ema_ramp": 0 if transfer else 0.05,
    }
    return Recipe(model, batch, kimg=25_000)


# A level's width times its side; the widest level; the width of latents; the batch.
_SIZES: dict[Size, tuple[int, int, int, int]] = {
    "tiny": (512, 64, 64, 16),
    "small": (4096, 256, 256, 32),
    "base": (8192, 512, 512, 32),
}
_MOST_KIMG = {"tiny": 1_000, "small": 10_000, "base": 25_000}


def tuned(size: Size, resolution: tuple[int, int], batch: int | None, transfer: bool, pictures: int) -> Recipe:
    base, widest, latent, usual = _SIZES[size]
    recipe = published(resolution, batch or usual, transfer)
    model = (
        recipe.model
        | _networks(resolution, base, widest, latent)
        | {"path_weight": 0, "r1_gamma": 0.5 * (math.prod(resolution) / 64**2) ** 0.75}
    )
    if size == "tiny":
        model["clamp"] = None
    return Recipe(model, recipe.batch, 1000)


def _networks(resolution: tuple[int, int], base: int, widest: int, latent: int) -> dict[str, Any]:
    widths = [max(16, min(widest, base // (4 * 2**level))) for level in range(levels(resolution))]
    return {
        "widths": widths,
        "d_widths": widths,
        "z_dim": latent,
        "w_dim": latent,
        "mapping_layers": 2,
        "d_mapping_layers": 8,
        "clamp": 256,
        "conditional": False,
    }
