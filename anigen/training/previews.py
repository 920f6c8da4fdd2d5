"""What a snapshot shows of a model, and what it checks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from anigen.data.loading.dataset import Dataset
from anigen.models.pictures import PictureModel
from anigen.runtime.errors import UserError

_LEAST_COLUMNS = 2


class Layout(NamedTuple):
    samples: list[int]  # of the dataset, one for each cell of the grid
    columns: int | None = None  # by default, about as many as rows


class Previews(Protocol):
    def layout(self, count: int) -> Layout:
        """For about `count` cells. It is the same at every snapshot."""

    def render(self, layout: Layout) -> Tensor:
        """A uint8 picture in the place of each of its samples."""

    def scores(self) -> dict[str, float]:
        """Numbers to log. This is also the place to warn of what has gone wrong."""


@dataclass
class SeededPreviews:
    """Each cell is drawn from a fixed seed, with the tags of a real picture."""

    model: PictureModel
    dataset: Dataset
    options: Mapping[str, object] = field(default_factory=dict)

    def layout(self, count: int) -> Layout:
        return Layout((self.dataset.subset(count, kept=True) * count)[:count])

    def render(self, layout: Layout) -> Tensor:
        tags = [self.dataset.index.tags(i) for i in layout.samples]
        return self.drawn(range(len(tags)), tags)

    def drawn(self, seeds: Sequence[int], tags: Sequence[Sequence[str]]) -> Tensor:
        return torch.cat(list(self.model.generate(seeds, tags, {**self.model.many_at_once(), **self.options})))

    def scores(self) -> dict[str, float]:
        return {}


@dataclass
class PromptedPreviews:
    """A row for each of the user's prompts, and a seed for each column."""

    usual: SeededPreviews
    prompts: Sequence[str]

    def layout(self, count: int) -> Layout:
        columns = min(max(_LEAST_COLUMNS, count // len(self.prompts)), math.ceil(math.sqrt(2 * count)))
        return Layout(self.usual.layout(columns * len(self.prompts)).samples, columns)

    def render(self, layout: Layout) -> Tensor:
        seeds = range(len(layout.samples) // len(self.prompts))
        tags = [self.usual.model.parse(prompt) for prompt in self.prompts for _ in seeds]
        return self.usual.drawn([*seeds] * len(self.prompts), tags)

    def scores(self) -> dict[str, float]:
        return self.usual.scores()


def with_prompts(usual: Previews, prompts: Sequence[str]) -> Previews:
    """A prompt that the model would refuse is an error here, before anything is drawn."""
    if not prompts:
        return usual
    if not isinstance(usual, SeededPreviews):
        raise UserError("previews= gives prompts, and this model takes none. Leave it out.")
    try:
        for prompt in prompts:
            usual.model.parse(prompt)
    except UserError as error:
        raise UserError(f"previews=: {error}") from None
    return PromptedPreviews(usual, prompts)
