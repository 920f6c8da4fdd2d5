"""The base of models that draw pictures from seeds."""

import abc
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from PIL import Image
from torch import Tensor

from anigen.data.imaging import images
from anigen.data.imaging.tensors import to_pictures
from anigen.models import metadata
from anigen.models.base import Example, Model
from anigen.models.options import check_known
from anigen.models.seeds import Seeds, parse_seeds
from anigen.runtime.errors import UserError
from anigen.runtime.files import user_path
from anigen.runtime.settings import AnyPath

type AnyPicture = AnyPath | Image.Image
type Prompts = str | Sequence[str]

_DECODING = threading.Lock()  # decoding sets the warning filters, which threads share


def as_picture(given: AnyPicture, name: str) -> Image.Image:
    """A file or a Pillow picture, as a new picture in opaque sRGB. `name` is the argument that gave it."""
    if isinstance(given, Image.Image):
        return images.to_srgb(given.copy())
    if not isinstance(given, str | os.PathLike):
        raise UserError(f"{name}= takes a path or a Pillow picture, not a {type(given).__name__}.")
    try:
        with _DECODING:
            return images.load(user_path(given))
    except UserError as error:
        raise UserError(f"{name}=: {error}") from None


class Inputs(NamedTuple):
    """A seed and a parsed prompt for each picture."""

    seeds: list[int]
    tags: list[list[str]]


class PictureModel(Model, abc.ABC):
    @abc.abstractmethod
    def generate(
        self, seeds: Sequence[int], tags: Sequence[Sequence[str]], options: Mapping[str, object]
    ) -> Iterator[Tensor]:
        """Batches of uint8 pictures, (B, 3, H, W), each picture from its own seed and tags."""

    @property
    def unguided(self) -> Mapping[str, object]:
        """The options with which it is scored: they trade no variety for the prompt or for typical pictures."""
        return {}

    @property
    def prompted(self) -> bool:
        return bool(self.vocabulary)

    def parse(self, prompt: str) -> list[str]:
        """A prompt as `generate` takes it."""
        return self.vocabulary.parse(prompt)

    def many_at_once(self) -> dict[str, object]:
        """The options with which to draw many pictures quickly."""
        return {"batch": None} if "batch" in self.sampling_class.model_fields else {}

    def count_latents(self, options: Mapping[str, object]) -> int | None:
        """How many latents the options give in place of seeds. `generate` then takes their row numbers as seeds."""
        return None

    def inputs(self, prompt: Prompts, seeds: Seeds | None, options: Mapping[str, object]) -> Inputs:
        """Pair prompts with seeds, as `sample` describes."""
        check_known(options, ["prompt", "seeds", *self.sampling_class.model_fields])
        prompts = list(prompt) if isinstance(prompt, Iterable) and not isinstance(prompt, str) else [prompt]
        if not prompts or not all(isinstance(each, str) for each in prompts):
            raise UserError('prompt= takes text, such as "blue hair, smile", or a list with a text for each picture.')
        if (latents := self.count_latents(options)) and seeds is not None:
            raise UserError("The latents that are given take the place of seeds=. Leave that out.")
        numbers = list(range(latents)) if latents else parse_seeds(0 if seeds is None else seeds)
        count = max(len(prompts), len(numbers))
        if {len(prompts), len(numbers)} - {1, count}:
            raise UserError(
                f"prompt= has {len(prompts)} prompts for {len(numbers):,} {'latents' if latents else 'seeds'}. "
                "Give as many of each, or only one of either."
            )
        return Inputs(numbers * (count // len(numbers)), list(map(self.parse, prompts)) * (count // len(prompts)))

    def sample(self, prompt: Prompts = "", seeds: Seeds | None = None, **options: Any) -> list[Image.Image]:
        """One picture for each seed: a number, several, or text such as "0-15,42". The default is seed 0.

        A list of prompts pairs with the seeds one to one. A single prompt, or a single seed, serves every picture.
        """
        return list(self.stream(prompt, seeds, **options))

    def stream(self, prompt: Prompts = "", seeds: Seeds | None = None, **options: Any) -> Iterator[Image.Image]:
        """`sample`, giving each picture as it is ready."""
        inputs, recorded = self.inputs(prompt, seeds, options), self.recorded(options)
        pictures = (picture for batch in self.generate(*inputs, options) for picture in to_pictures(batch))
        return (
            metadata.attach(picture, {"prompt": ", ".join(tags), **recorded, "seed": seed})
            for picture, seed, tags in zip(pictures, *inputs, strict=True)
        )

    def example(self, prompt: str) -> Example:
        loop = f"for seed, picture in enumerate(model.sample({prompt!r}, seeds=range(4))):"
        return Example("sample", {"prompt": prompt, "seeds": "0-15"}, loop + '\n    picture.save(f"{seed}.png")')
