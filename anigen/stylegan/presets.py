"""What the settings default to, for a size and a resolution. docs/stylegan.md gives the reasons."""

import math
from collections.abc import Collection

from anigen.models.provenance import Size
from anigen.runtime.errors import UserError
from anigen.runtime.settings import Values, sides
from anigen.stylegan.config import Config
from anigen.training.settings import Defaults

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


def published(resolution: tuple[int, int], batch: int | None, transfer: bool) -> Defaults:
    """NVIDIA's `auto` configuration for one GPU."""
    batch = batch or _batch(resolution)
    rate = 0.002 if _side(resolution) >= 1024 else 0.0025
    model = {
        **_networks(resolution, _base(resolution), 512, latent=512),
        "r1_gamma": 0.0002 * math.prod(resolution) / batch,
        "path_weight": 2,
        "mixing": 0.9,
        "ada_kimg": 100 if transfer else 500,
        "lr": rate,
        "d_lr": rate,
        "ema_kimg": batch * 10 / 32,
        "ema_ramp": 0 if transfer else 0.05,
    }
    return Defaults(model, batch, kimg=25_000)


# The published widths are divided by the first, and capped at the second, which is also the latents' width.
_SIZES: dict[Size, tuple[int, int]] = {"tiny": (32, 64), "small": (4, 256), "base": (2, 512)}
_MOST_RATE = 0.008
_EPOCHS, _MOST_KIMG = 2000, {"tiny": 500, "small": 5_000, "base": 25_000}


def tuned(size: Size, resolution: tuple[int, int], pictures: int) -> Defaults:
    divisor, widest = _SIZES[size]
    model = _networks(resolution, _base(resolution) // divisor, widest, latent=widest)
    model |= {
        "r1_gamma": round(_side(resolution) / (16 if size == "tiny" else 32), 2),
        "path_weight": 0,
        "mixing": 0,
        "ada_kimg": 100,
        "lr": _MOST_RATE,
        "d_lr": _MOST_RATE,
        "ema_kimg": 10,
        "ema_ramp": 0.05,
        "clamp": None if size == "tiny" else model["clamp"],  # only fp16 needs it
    }
    batch = min(_batch(resolution), 8 if size == "tiny" else 32)
    return Defaults(model, batch, kimg=min(max(pictures, 400) * _EPOCHS / 1000, _MOST_KIMG[size]))


def projected(size: Size, resolution: tuple[int, int]) -> Values:
    """What changes with a projected discriminator, which trains badly from long latents (Sauer et al. 2022)."""
    side, width = (128, 16) if size == "tiny" else (256, 64)
    return {"z_dim": 64, "backbone_side": max(side, round(_side(resolution))), "head_width": width}


def with_rates(config: Config, given: Collection[str]) -> Config:
    """The rates that were not given, which follow from the widths and from each other."""
    rate, tuned = config.lr, config.preset == "tuned"
    if tuned and "lr" not in given:  # with equalised rates, a step's effect grows as the root of a layer's width
        rate = round(_MOST_RATE * math.sqrt(min(1, _SIZES["tiny"][1] / max(config.widths))), 4)
    return config.model_copy(
        update={"lr": rate, "d_lr": config.d_lr if "d_lr" in given else rate * (2 if tuned else 1)}
    )


def _side(resolution: tuple[int, int]) -> float:
    return math.sqrt(math.prod(resolution))


def _batch(resolution: tuple[int, int]) -> int:
    return int(min(32, 2 ** max(0, int(math.log2(4096 / _side(resolution))))))


def _base(resolution: tuple[int, int]) -> int:
    """A level's width times its side."""
    return 32768 if _side(resolution) >= 512 else 16384


def _networks(resolution: tuple[int, int], base: int, widest: int, latent: int) -> Values:
    widths = [max(16, min(widest, base // (4 * 2**level))) for level in range(levels(resolution))]
    return {
        "widths": widths,
        "d_widths": widths,
        "z_dim": latent,
        "w_dim": latent,
        "clamp": 256,
    }
