"""What some models can do. Shared code asks for one of these, and never for a family."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, cast, runtime_checkable

from PIL import Image
from torch import Tensor

from anigen.data.loading.dataset import Dataset
from anigen.models.base import Model
from anigen.models.pictures import PictureModel, Prompts
from anigen.models.seeds import Seeds
from anigen.runtime.errors import UserError


@dataclass(frozen=True)
class Loop:
    frames: Iterator[Image.Image]  # drawn as they are read
    length: int
    fps: int
    suffix: str  # of the file to write


@dataclass(frozen=True)
class Figure:
    """Pictures that belong together. With a loop, the sheet shows its key frames."""

    sheet: Image.Image
    loop: Loop | None = None


class DiscriminatorOutput(NamedTuple):
    """What a discriminator makes of each picture."""

    logits: Tensor  # (B,)
    hidden: Tensor  # (B, D): its last hidden layer
    textures: Tensor  # (B, levels, C): the log of how much each feature varies over space, padded with zeros


Discriminate = Callable[[Tensor, Tensor], DiscriminatorOutput]  # of uint8 pictures and multi-hot tags


@dataclass(frozen=True)
class Comparison:
    """How near a model, and each baseline, comes to the true pictures."""

    title: str
    tables: dict[str, dict[str, dict[str, float]]]  # by resolution, method and metric
    sheet: Image.Image


@runtime_checkable
class DrawsInbetweens(Protocol):
    def between(self, first: Image.Image, last: Image.Image, frames: int = 8, **options: Any) -> list[Image.Image]:
        """The frames between two key frames, at their size."""


@runtime_checkable
class Repaints(Protocol):
    def repaint(
        self,
        picture: Image.Image,
        mask: Image.Image | None = None,
        prompt: Prompts = "",
        seeds: Seeds | None = None,
        **options: Any,
    ) -> Iterator[Image.Image]:
        """For each seed, the picture with what is white in the mask drawn anew, or without one all of it."""


@runtime_checkable
class DrawsFigures(Protocol):
    def figure(self, prompt: Prompts = "", seeds: Seeds | None = None, **options: Any) -> Figure | None:
        """The sheet or video that `options` ask for; None where they ask for a picture for each seed."""


@runtime_checkable
class Comparable(Protocol):
    def compare(self, dataset: Dataset, count: int, vgg: str, options: Mapping[str, object]) -> Comparison:
        """Its scores on up to `count` held-out samples, for which there is a right answer."""


@runtime_checkable
class Discriminates(Protocol):
    def discriminator_features(self, reals: Tensor) -> Discriminate:
        """The discriminator, judging each picture alone. Some uint8 `reals` stand in for a picture's batch."""


@runtime_checkable
class Exportable(Protocol):
    formats: ClassVar[Sequence[str]]  # the usual one first

    def portable(self, kind: str, options: Mapping[str, object]) -> dict[str, bytes]:
        """The model in one of its `formats`: a folder's files by name, or a single file under no name."""

    def is_export(self, kind: str, path: Path) -> bool:
        """Whether that file or folder is what `portable` makes, of any model. Nothing else is ever replaced."""


_LACKS: dict[object, str] = {
    PictureModel: "draws nothing from seeds. {summary}",
    DrawsInbetweens: "draws no in-betweens. Train one with model=video.",
    Repaints: "cannot repaint. Train one with model=diffusion.",
    Comparable: "has no right answers to be scored against.",
    Discriminates: "has no discriminator to rank with. Train one with model=stylegan.",
    Exportable: "runs in no other tool. Its export/model.safetensors is all that anigen needs of it.",
}


def require[Capability](model: Model, capability: Callable[..., Capability]) -> Capability:
    """The model as that protocol or class, or an error that says what it lacks."""
    if not isinstance(model, cast(type, capability)):
        lack = _LACKS.get(capability) or f"cannot do this, which needs model={getattr(capability, 'family', '')}."
        raise UserError(f"A {model.family} model {lack.format(summary=model.summary)}")
    return cast(Capability, model)
