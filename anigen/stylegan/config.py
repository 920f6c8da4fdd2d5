"""The settings of a StyleGAN and of its sampling."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from anigen.models.options import FOR_FIGURES
from anigen.pretrained.names import EFFICIENTNET
from anigen.runtime.errors import UserError
from anigen.runtime.files import user_path
from anigen.runtime.settings import DERIVED, PATH_OR_HUB, Probability, Settings, sides

Width = Annotated[int, Field(ge=1, le=4096)]
Widths = Annotated[list[Width], Field(min_length=2, max_length=11)]


class Architecture(Settings):
    """What the networks are built from, and all that an imported model has."""

    widths: Widths
    """The generator's channels at each level, coarsest first."""
    d_widths: Widths | None  # None without that discriminator, as some imported files are
    """The discriminator's; by default the same."""
    z_dim: Width
    """The length of a latent."""
    w_dim: Width
    """The length of a style."""
    mapping_layers: int = Field(2, ge=1, le=32)
    """Layers of the mapping network, from a latent to a style."""
    d_mapping_layers: int = Field(8, ge=0, le=32)
    """In the discriminator's embedding of tags."""
    clamp: PositiveFloat | None
    """The bound on activations that fp16 needs."""
    conditional: bool = False
    """Learn the dataset's tags, and take prompts."""
    backbone: Annotated[str, PATH_OR_HUB] = Field(EFFICIENTNET, min_length=1)
    """The projected discriminator's frozen network: one of timm's EfficientNets on the Hub, or a folder with one."""
    backbone_side: int = Field(256, ge=64, le=4096)
    """It sees pictures resized to this; by default their own side, but at least 256, or 128 for size=tiny."""
    head_width: Width = 64
    """The channels of that discriminator's finest level; 16 for size=tiny."""
    # None without that discriminator.
    backbone_widths: Annotated[list[Width] | None, DERIVED] = Field(None, min_length=4, max_length=4)
    backbone_checksum: Annotated[PositiveFloat, DERIVED] = 1
    # Each level that was once the finest, where the pixel discriminator still reads the picture too.
    coarse_rgb: Annotated[list[PositiveInt], DERIVED] = []  # noqa: RUF012
    # Only imports depart from these two, as TADNE does.
    normalise_latents: Annotated[bool, DERIVED] = True
    stddev_features: Annotated[Width, DERIVED] = 1  # of minibatch stddev, each over its own share of the channels

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if self.d_widths and len(self.d_widths) != len(self.widths):
            raise ValueError(f"d_widths={self.d_widths} needs one entry for each of widths={self.widths}")
        if self.d_widths and self.d_widths[0] % self.stddev_features:
            raise ValueError(
                f"stddev_features={self.stddev_features} must divide the first of d_widths={self.d_widths}"
            )
        if any(level >= len(self.widths) - 1 for level in self.coarse_rgb):
            raise ValueError(f"coarse_rgb={self.coarse_rgb} names a level that is not below the finest")
        return self

    def shapes(self, resolution: tuple[int, int]) -> list[tuple[int, int]]:
        """(height, width) at each level, coarsest first."""
        width, height = resolution
        factors = [2**level for level in reversed(range(len(self.widths)))]
        if width % factors[0] or height % factors[0]:
            raise UserError(
                f"model.widths has {len(factors)} levels, so it needs sides that are multiples of {factors[0]}, "
                f"not {sides(resolution)}."
            )
        return [(height // factor, width // factor) for factor in factors]


class Config(Architecture):
    preset: Literal["tuned", "published"] = "tuned"
    """What fills in the settings that have no value: tuned, or published for NVIDIA's rules."""
    max_tags: PositiveInt = 512
    """The commonest tags form the vocabulary."""
    drop_prompt: Probability = 0.1
    """The share of pictures that train without tags."""
    thin_prompt: Probability = 0.2
    """The share of pictures that train on only some of their tags."""
    pixel: NonNegativeFloat = 1
    """The weight, in the generator's loss, of StyleGAN2's own discriminator; 0 trains without it."""
    projected: NonNegativeFloat = 0
    """That of a discriminator on the features of a pretrained network, such as 1; 0 trains without it."""
    r1_gamma: NonNegativeFloat
    """The penalty on the discriminator's gradient, which grows with the resolution; 0 turns it off."""
    r1_interval: PositiveInt = 16
    """Steps between its updates."""
    path_weight: NonNegativeFloat
    """Path length regularisation, which smooths the latent space; 0 turns it off."""
    path_interval: PositiveInt = 4
    """Steps between its updates."""
    mixing: Probability
    """The share of batches whose styles come from two latents."""
    mirror: bool = True
    """Mirror real pictures at random. Turn it off for text or asymmetric characters."""
    ada_target: float = Field(0.6, gt=0, lt=1)
    """The mean sign of real logits that augmentation holds."""
    ada_kimg: PositiveFloat
    """In which the probability of augmentation can rise from 0 to 1."""
    ada_limit: Probability = 0.8
    """Its highest probability, above which augmentations show in samples; 0 turns it off."""
    lr: PositiveFloat
    """The generator's learning rate; lower for wider networks."""
    d_lr: PositiveFloat
    """The discriminator's; by default twice that."""
    head_lr: PositiveFloat = 0.002
    """The projected discriminator's."""
    ema_kimg: NonNegativeFloat
    """The half-life of the generator's average."""
    ema_ramp: NonNegativeFloat
    """That half-life is at most this share of the images seen; 0 is no such bound."""
    freeze_d: NonNegativeInt = 0
    """With init=, the discriminator's first layers that stay fixed, such as 10 or 13."""


def _without_folders(edit: str) -> str:
    """As a picture records it."""
    return ",".join(re.sub(r"(?s)^.*[/\\]", "", part) for part in edit.split(","))


def _numbers(value: object) -> object:
    if isinstance(value, str):
        return value.strip("[]").split(",")
    return [value] if isinstance(value, int | float) else value


def _text(value: object) -> object:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return None if value is None else str(value)


def _edit(value: object) -> object:
    """`{"blonde": 1.5}`, or a direction's file, as it is typed on the command line."""
    if not isinstance(value, Mapping):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    try:
        strengths = {os.fspath(name): f"{float(each):.10f}".rstrip("0").rstrip(".") for name, each in value.items()}
    except (TypeError, ValueError):
        raise ValueError('give each direction and its strength, such as {"blonde": 1.5}') from None
    return ",".join(f"{name}:{strength}" for name, strength in strengths.items())


def _latent(value: object) -> object:
    if isinstance(value, str) and not value:
        raise ValueError("give a path")
    return user_path(value) if isinstance(value, str | os.PathLike) else value


Numbers = Annotated[tuple[float, ...], BeforeValidator(_numbers), Field(min_length=1)]
Ranges = Annotated[str | None, BeforeValidator(_text)]


class Sampling(Settings):
    truncation: Numbers = (1.0,)
    """Lower, such as 0.7, gives cleaner and less varied pictures. Several make a sheet with a row for each seed."""
    edit: Annotated[str, BeforeValidator(_edit), PlainSerializer(_without_folders, when_used="json")] | None = None
    """Directions and their strengths, such as blonde:1.5,short:-1."""
    strengths: Annotated[Numbers | None, FOR_FIGURES] = None
    """A column for each of these multiples of the edit, such as -1,0,1,2; with video=, a sweep through them."""
    latent: Annotated[object, BeforeValidator(_latent), FOR_FIGURES] = Field(None, exclude=True)  # may be a path
    """In place of seeds, a real picture's file from `project`."""
    z: Annotated[object, DERIVED] = Field(None, exclude=True)
    """In Python, in place of seeds: latents, (N, z_dim)."""
    w: Annotated[object, DERIVED] = Field(None, exclude=True)
    """In Python, in place of seeds: styles, (N, w_dim) or (N, layers, w_dim)."""
    mix: Annotated[Ranges, FOR_FIGURES] = None
    """Seeds that lend their styles, one column each, such as 100-103."""
    layers: Ranges = None
    """Which styles they lend, coarsest first, such as 0-3; by default the fine ones. Or which an edit moves."""
    video: Annotated[Literal["mp4", "gif"] | None, FOR_FIGURES] = None
    """mp4 or gif: a loop through the seeds."""
    frames: Annotated[PositiveInt, FOR_FIGURES] = 25
    """Frames of a video from one seed to the next."""
    fps: Annotated[int, FOR_FIGURES] = Field(25, ge=1, le=50)
    """Frames per second."""
    batch: PositiveInt | None = None
    """Pictures drawn at once; larger is faster, and changes a picture only by rounding."""

    @property
    def is_figure(self) -> bool:
        return any(self._figures())

    def _figures(self) -> list[bool]:
        return [len(self.truncation) > 1, self.mix is not None, self.video is not None or self.strengths is not None]

    @model_validator(mode="after")
    def _check_figure(self) -> Self:
        if sum(self._figures()) > 1:
            raise ValueError("Ask for one of these at a time: several truncations, mix=, or strengths= and video=")
        if self.edit and self.mix:
            raise ValueError("mix= and edit= both use layers=. Ask for one of them at a time")
        if sum(each is not None for each in (self.z, self.w, self.latent)) > 1:
            raise ValueError("Give only one of z=, w= and latent=")
        if self.latent is not None and self.truncation != (1,):
            raise ValueError("truncation= has no effect on a latent=")
        needs = ("layers", "edit" if self.edit else "mix"), ("strengths", "edit"), ("frames", "video"), ("fps", "video")
        for name, needed in needs:
            if getattr(self, needed) is None and getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name}= has no effect without {needed}=")
        return self
