"""The settings of a diffusion model and of its sampling, and their defaults."""

import math
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_serializer,
    model_validator,
)

from anigen.models.provenance import Size
from anigen.runtime.settings import DERIVED, PATH_OR_HUB, Beta, Probability, Settings, Values, Width
from anigen.training.settings import Defaults, OptimiserConfig

# A model that starts from another's weights must share these.
ARCHITECTURE = ("patch", "widths", "layers", "attention", "conditioning", "prediction")
CONDITIONS = ("text_width", "text_checksum", "geometry")
WHOLE = 0.5, 0.5, 1.0  # the view that shows a whole picture
GUIDE = 0.125
# An export carries its own defaults for these options. Those that were written before it did had these values.
FIRST_SAMPLING: Values = {"steps": 20, "solver": "dpm++sde", "guidance": 2.5, "interval": [0.3, 1000]}

_Ratio = Annotated[float, Field(gt=1, le=512)]
_Patch = Annotated[int, Field(ge=1, le=16)]


class Config(OptimiserConfig):
    patch: _Patch
    """The UNet works on patches of this many pixels a side."""
    widths: list[Width] = Field(min_length=1, max_length=8)
    """Channels at each level, finest first."""
    layers: int = Field(ge=1, le=16)
    """Residual blocks at each level."""
    attention: list[bool]
    """Whether each level has it."""
    conditioning: Literal["embedding", "cross_attention"] = "embedding"
    """Tags join the time embedding, or enter by cross_attention."""
    max_tags: NonNegativeInt = 4096
    """The commonest tags form the vocabulary; 0 trains without tags."""
    text: Annotated[str | None, PATH_OR_HUB] = None
    """Take free text instead, through this frozen CLIP or SigLIP, such as google/siglip-base-patch16-224."""
    text_width: Annotated[int, DERIVED] = Field(0, ge=0, le=8192)
    text_checksum: Annotated[float, DERIVED] = 0
    geometry: bool = False
    """Tell it each crop's place, zoom and original size, so that random crops still sample whole pictures."""
    prediction: Literal["v", "epsilon"] = "v"
    """What the network predicts: v or epsilon."""
    shift: float = Field(ge=-20, le=10)
    """Added to the cosine schedule's log signal-to-noise ratio; lower at higher resolutions."""
    focus: tuple[float, PositiveFloat] = (1.5, 0.75)
    """Training favours noise levels this much cleaner, and this spread out; [0,1] is uniform."""
    stratified: bool = True
    """Spread each batch evenly over the noise levels."""
    region_weight: float = Field(1, ge=1, le=100)
    """How much more errors count inside the boxes that `crop` recorded; 1 is the plain loss."""
    regions: Literal["hands", "faces", "both"] = "hands"
    """Those boxes: hands, faces or both."""
    dropout: Beta
    """By default it follows the dataset's size."""
    mirror: bool = True
    """Mirror pictures at random. The network is told of mirroring and warping, so neither shows in samples."""
    augment: Probability
    """The share of pictures that are zoomed, turned and shifted. By default it follows the dataset's size."""
    drop_prompt: Probability = 0.1
    """The share of pictures that train without tags, which guidance needs."""
    thin_prompt: Probability = 0.2
    """The share of pictures that train on only some of their tags."""
    weight_decay: NonNegativeFloat = 0.01
    """Of the hidden matrices, or with adamw of everything."""
    lr: PositiveFloat
    ema_gamma: NonNegativeFloat = 6.94
    guide: float | None = Field(None, ge=0, le=0.5)
    """Autoguidance's guide is the model as it was at about this share of its training: 0.125; 0 keeps none."""
    guide_follows: Annotated[Literal["all", "detail", "nothing"], DERIVED] = "all"  # the rest is the guide of init=
    sampling: Annotated[Values, DERIVED] = FIRST_SAMPLING
    replay: NonNegativeFloat | None = None
    """With init=: the weight of keeping what it drew. By default 1 if a trigger= is given or old tags would be lost."""
    base_tags: Annotated[NonNegativeInt, DERIVED] = 0  # the first of the vocabulary, which init= knew
    triggers: Annotated[list[str], DERIVED] = Field([])  # of the runs that replayed
    # With a trigger, the model also holds the network from before it, which knows this many of the first tags.
    kept_tags: Annotated[NonNegativeInt | None, DERIVED] = None
    enlarge: bool | None = None
    """With init= at a higher resolution: start from its pictures enlarged. With false, shapes keep their size."""
    # For each such move, the ratio of the sides and the patch of the network that it added.
    enlargements: Annotated[list[tuple[_Ratio, _Patch]], DERIVED] = Field([], max_length=8)

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if len(self.attention) != len(self.widths):
            raise ValueError(f"attention={self.attention} needs one entry for each of widths={self.widths}")
        return self


class Sampling(Settings):
    negative: str = ""
    """Tags to steer away from."""
    steps: int = Field(20, ge=1, le=1000)
    """Of the solver."""
    solver: Literal["dpm++sde", "dpm++", "unipc", "ddim"] = "dpm++sde"
    """Or dpm++, unipc or ddim."""
    guidance: NonNegativeFloat = 2.5
    """How hard to follow the prompt; 1 is no guidance."""
    autoguidance: NonNegativeFloat | None = 1.6
    """How hard to steer away from an early snapshot of the model, which needs no prompt; 1 is not at all."""
    interval: tuple[NonNegativeFloat, NonNegativeFloat] = (0, 1000)
    """The noise levels, as noise over signal, at which both kinds of guidance act."""
    strength: float | None = Field(None, gt=0, le=1)
    """With image=: how much to redraw, up to 1, which keeps nothing. By default 0.6, or 1 inside a mask."""
    view: tuple[Probability, Probability, Annotated[float, Field(ge=1, le=64)]] = WHOLE
    """With model.geometry: a crop's x and y, from 0 to 1, and its zoom."""
    text_encoder: str | None = Field(None, exclude=True)  # a path, which pictures should not record
    """With model.text: a folder that holds a copy of that encoder."""
    batch: PositiveInt | None = None
    """Pictures drawn at once: 1 on a CPU, up to 16 on a GPU. More is faster, and changes a picture only by rounding."""

    @model_validator(mode="after")
    def _check_interval(self) -> Self:
        if self.interval[0] >= self.interval[1]:
            raise ValueError(f"interval={list(self.interval)} must rise, such as [0.3,5]")
        return self

    @model_serializer(mode="wrap")
    def _as_recorded(self, dump: Callable[[Self], Values]) -> Values:
        """Options that do not apply are not recorded, so an older model's scores compare with those that it had."""
        return {name: value for name, value in dump(self).items() if value is not None}


def carried_sampling(changes: Values) -> Values:
    """The sampling defaults that a new model carries."""
    return Sampling.parse(changes).model_dump(mode="json", include={*FIRST_SAMPLING, "autoguidance"})


# Widths, finest first, the last serving any further levels; blocks a level; levels with attention; batch.
# A wide finest level matters more than wide coarse ones.
_SIZES: dict[Size, tuple[tuple[int, ...], int, int, int]] = {
    "tiny": ((64,), 1, 1, 32),
    "small": ((96, 128), 2, 2, 64),
    "base": ((128, 256), 2, 2, 64),
}
_EPOCHS, _MOST_KIMG = 250, {"tiny": 500, "small": 10_000, "base": 50_000}


def defaults(size: Size, resolution: tuple[int, int], pictures: int) -> Defaults:
    """The recipe for a dataset of that many pictures. docs/diffusion.md describes it."""
    widths, layers, attending, batch = _SIZES[size]
    side = math.sqrt(resolution[0] * resolution[1])
    patch = 2 if side <= 160 else 4  # larger patches show at low resolutions
    levels = max(3, round(math.log2(side / patch / 8)) + 1)  # down to about 8 cells a side
    # The fewer the pictures, the sooner a model memorises them. A tiny model memorises only very small datasets.
    few = pictures < (2000 if size == "tiny" else 50_000)
    model = {
        "patch": patch,
        "widths": [widths[min(level, len(widths) - 1)] for level in range(levels)],
        "layers": layers,
        "attention": [level >= levels - attending for level in range(levels)],
        "shift": round(2 * math.log(64 / max(64, side)), 2),
        "dropout": 0.1 if few else 0,
        "augment": round(min(0.6, math.sqrt(450 / pictures)), 2) if few else 0,
        "lr": 5e-3 if size == "tiny" else 2e-3,
    }
    # Shrinking the batch as the resolution grows keeps every default within 8 GB.
    batch = min(batch, max(16, 2 ** round(math.log2(64 * (32 * patch / side) ** 2))))
    return Defaults(model, batch, kimg=min(max(pictures, 400) * _EPOCHS / 1000, _MOST_KIMG[size]))
