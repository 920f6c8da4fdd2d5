"""Applying directions: each picture gets the move that it needs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from anigen.models.base import Model
from anigen.runtime.errors import UserError
from anigen.stylegan import stored
from anigen.stylegan.adaptation import Adaptation
from anigen.stylegan.generator import Generator


class Part(NamedTuple):
    name: str
    strength: float
    direction: Tensor  # (styles, w_dim): the usual picture's move
    adaptation: Adaptation | None  # without one, every picture moves alike


@dataclass(frozen=True)
class Edit:
    """Several directions at once. With no parts, it changes nothing."""

    parts: Sequence[Part]

    @property
    def shift(self) -> Tensor:
        """The sum of the directions at their strengths, regardless of any picture."""
        if not self.parts:
            return torch.zeros(())
        return torch.stack([part.direction * part.strength for part in self.parts]).sum(0)

    def label(self, multiple: float) -> str:
        return ", ".join(f"{part.name} {multiple * part.strength + 0:.3g}" for part in self.parts)

    def __call__(self, styles: Tensor, multiple: float = 1) -> Tensor:
        """One picture's styles, (styles, w_dim), edited at that multiple of the strengths.

        An adaptation only evens out the way to strength 1. Reversed, it would leave alone the very pictures that have
        the attribute; and beyond 1, it would exaggerate the differences that it has removed.
        """
        edited = styles + multiple * self.shift
        for part in self.parts:
            if part.adaptation:
                edited = edited + min(max(multiple * part.strength, 0), 1) * part.adaptation(styles)
        return edited


def parse(model: Model, generator: Generator, edit: str, layers: Sequence[int] | None) -> Edit:
    """Directions such as `blonde:1.5,short:-1`, each a name or a file, with a strength or with 1."""
    parts = []
    for text in edit.split(","):
        match = re.fullmatch(r"\s*(.*?)\s*(?::\s*([-+]?\d*\.?\d+)\s*)?", text, re.DOTALL)
        assert match
        file = stored.direction_file(model, match[1])
        direction, description, adaptation = stored.load(file, model, "direction")
        mask = generator.mask(description.layers if layers is None else layers)
        if not (direction := direction * mask).any():
            raise UserError(f"{match[1]} was learned on the layers {description.layers}, and does nothing on {layers}.")
        adaptation = adaptation and adaptation._replace(moves=adaptation.moves * mask)
        parts.append(Part(file.stem, float(match[2] or 1), direction, adaptation))
    return Edit(parts)
