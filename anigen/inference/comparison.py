"""Sampling with rows= or columns=: a labelled grid in which two settings vary."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from PIL import Image

from anigen.data.imaging.grids import labelled_grid
from anigen.inference import outputs
from anigen.models.base import Model
from anigen.models.capabilities import Figure, require
from anigen.models.pictures import Inputs, PictureModel
from anigen.models.seeds import parse_seeds
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest
from anigen.runtime.settings import describe
from anigen.training.run import Run

_TEXTS = "prompt", "negative", "edit"  # whose values hold commas, and so are parted by bars
_PATHS = "checkpoint", "edit", "latent", "text_encoder"
_OF_ONE_SNAPSHOT = "edit", "latent"
_MOST_CELLS = 1024

Draw = Callable[[PictureModel, Inputs, Mapping[str, object]], Iterator[Image.Image]]


@dataclass(frozen=True)
class Snapshots:
    """The run whose snapshots a grid may compare."""

    run: Run
    current: str | None  # the one that the model was loaded from, if it was named
    load: Callable[[str | None], Model]


@dataclass(frozen=True)
class Axis:
    name: str
    values: Sequence[str] | Sequence[int]

    @classmethod
    def parse(cls, text: str, model: PictureModel, run: Run, seeds: Sequence[int]) -> "Axis":
        """`guidance:1,2,4`. Alone, `seed` takes those of seeds=, and `checkpoint` every snapshot."""
        name, _, listed = (part.strip() for part in text.partition(":"))
        name = "seed" if name == "seeds" else name
        if name not in (
            known := ["checkpoint", "prompt", "seed", *(each.name for each in describe(model.sampling_class))]
        ):
            raise UserError(
                f'"{name}" cannot be a row or a column. Choose from {", ".join(known)}, as in guidance:1,2,4.'
            )
        if name == "seed":
            return cls(name, parse_seeds(listed) if listed else seeds)
        values = [value.strip() for value in listed.split("|" if name in _TEXTS else ",")] if listed else []
        if not (values := values or (list(run.snapshots()) if name == "checkpoint" else [])):
            raise UserError(f'Give {name} its values, as in guidance:1,2,4 or "prompt:blue hair|red hair".')
        return cls(name, values)

    @property
    def labels(self) -> list[str]:
        """They are drawn on the sheet and recorded in it, so they name no folder."""
        if self.name == "prompt":
            return [str(value) or "no prompt" for value in self.values]
        shown = (
            re.sub(r"[^,]*[/\\](?=[^,])", "", str(value)) if self.name in _PATHS else value for value in self.values
        )
        return [f"{self.name} {value}" for value in shown]


@dataclass(frozen=True)
class _Cell:
    checkpoint: str | None
    seed: int
    prompt: str
    options: dict[str, object]

    @classmethod
    def of(cls, values: Mapping[str, object]) -> "_Cell":
        options = dict(values)
        checkpoint, seed, prompt = (options.pop(name) for name in ("checkpoint", "seed", "prompt"))
        return cls(cast(str | None, checkpoint), cast(int, seed), str(prompt), options)


def compare(
    model: PictureModel,
    snapshots: Snapshots,
    axes: tuple[str | None, str | None],
    fixed: Mapping[str, object],
    seeds: Sequence[int],
    draw: Draw,
) -> tuple[Figure, dict[str, object]]:
    """`fixed` holds the prompt and the options. Also gives what the grid should record."""
    rows, columns = (Axis.parse(text or "seed", model, snapshots.run, seeds) for text in axes)
    if rows.name == columns.name:
        raise UserError(f"rows= and columns= both vary {rows.name}. Give one of them another setting.")
    if (count := len(rows.values) * len(columns.values)) > _MOST_CELLS:
        raise UserError(f"A grid of {count:,} pictures is too large. Give fewer values or seeds.")
    values = [
        {"checkpoint": snapshots.current, "seed": seeds[0], **fixed, rows.name: row, columns.name: column}
        for row in rows.values
        for column in columns.values
    ]
    cells = list(map(_Cell.of, values))
    tied = [name for name in _OF_ONE_SNAPSHOT if any(cell.options.get(name) for cell in cells)]
    if tied and len({cell.checkpoint for cell in cells}) > 1:
        raise UserError(
            f"{tied[0]}= fits only the snapshot that it was made with, so it cannot be compared across checkpoints. "
            f"Leave out {tied[0]}=, or vary another setting."
        )
    groups: dict[str, list[int]] = {}  # cells that differ only in seed and prompt are drawn together
    for i, cell in enumerate(cells):
        model.parse(cell.prompt)
        model.parse_options(cell.options)
        if cell.checkpoint != snapshots.current:
            snapshots.run.weights(cell.checkpoint)
        groups.setdefault(digest([cell.checkpoint, cell.options]), []).append(i)
    pictures, made, loaded = dict[int, Image.Image](), [], snapshots.current
    for group in outputs.with_progress(
        sorted(groups.values(), key=lambda group: str(cells[group[0]].checkpoint)), len(groups)
    ):
        if (first := cells[group[0]]).checkpoint != loaded:
            loaded = first.checkpoint
            model = require(snapshots.load(loaded), PictureModel)
        inputs = Inputs([cells[i].seed for i in group], [model.parse(cells[i].prompt) for i in group])
        pictures |= dict(zip(group, draw(model, inputs, first.options), strict=True))
        made.append(model.recorded(first.options))
    sheet = labelled_grid([pictures[i] for i in range(len(cells))], rows.labels, columns.labels)
    return Figure(sheet), {"rows": rows.labels, "columns": columns.labels, "cells": digest([values, made])}
