"""What `sample` takes besides the model and its own options. Reading these needs no torch."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from PIL import Image
from pydantic import BeforeValidator, Field, PlainValidator, PositiveInt, SkipValidation

from anigen.models.seeds import Seeds
from anigen.pretrained.names import Score
from anigen.runtime.files import user_path
from anigen.runtime.settings import Probability, Settings, UserPath


def _picture(value: object) -> Path | Image.Image:
    if isinstance(value, Image.Image):
        return value
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("give a path or a Pillow picture")
    return user_path(value)


def _keys(value: object) -> Path | Image.Image | list[Path | Image.Image]:
    return list(map(_picture, value)) if isinstance(value, Iterable) and not isinstance(value, str) else _picture(value)


def _path_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Picture = Annotated[Path | Image.Image, PlainValidator(_picture)]
Location = Annotated[str, BeforeValidator(_path_text)]  # a path, a URL or a name on the Hub


class SampleSettings(Settings):
    prompt: str | list[str] = ""
    """Tags, parted by commas; `anigen tags` lists them. Diffusion takes weights too, as in (blue hair:1.3)."""
    seeds: SkipValidation[Seeds] = "0-15"
    """One picture each, such as 7 or 0-15,42."""
    out: UserPath | None = None
    """The folder to write; by default the command makes a new one under samples/."""
    overwrite: bool = False
    """Allow replacing pictures that were made with other settings."""
    rows: str | None = None
    """A labelled grid, such as rows=checkpoint columns=guidance:1,2,4; also steps, seed or another option, and
    "prompt:blue hair|red hair"."""
    columns: str | None = None
    """Like rows. The one that is left out takes the seeds."""
    upscaler: Location | None = None
    """A super-resolution model to pass each picture through, such as Real-ESRGAN's."""
    image: Picture | None = None
    """Diffusion redraws this picture, or a part of it, once for each seed."""
    mask: Picture | None = None
    """That part is where this picture is white or transparent."""
    region: Literal["hand", "face"] | None = None
    """Or it is where a detector finds a hand or a face."""
    keep: PositiveInt | None = None
    """A GAN keeps only this many of the seeds: those that its discriminator finds least suspect."""
    score: Score = "combined"
    """What keep= ranks by, as in `python -m data_prep rank`."""
    data: Location | None = None
    """The real pictures that keep= compares with; by default those that the run trained on."""
    drop_hands: bool = False
    """Leave out pictures in which a detector finds a hand."""
    hand_detector: Location | None = None
    """A local YOLO model for that; by default deepghs' anime one on the Hub."""
    hand_threshold: Probability = 0.35
    """The confidence from which a hand counts."""
    face_detector: Location | None = None
    """For region=face: a local YOLO model or a cascade's .xml; by default deepghs' anime one on the Hub."""


class Shot(Settings):
    first: Picture | None = None
    """The first key frame. Key frames take the place of a prompt and seeds."""
    last: Picture | None = None
    """The last key frame."""
    keys: Annotated[Path | list[Path | Image.Image], PlainValidator(_keys)] | None = None
    """Or a folder of key frames, in the order of their names."""
    frames: int = 8
    """Frames between two key frames."""
    fps: int = Field(24, ge=1, le=50)
    """Frames per second."""
    hold: int = Field(2, ge=1, le=100)
    """Frames for which each drawing stays."""
