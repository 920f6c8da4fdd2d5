"""The figures that relate several styles: truncation sweeps, mixing grids and loops."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import torch
from PIL import Image
from torch import Tensor

from anigen.data.imaging.grids import grid, labelled_grid
from anigen.data.imaging.tensors import to_pictures
from anigen.models.capabilities import Figure, Loop
from anigen.models.seeds import parse_seeds
from anigen.runtime.errors import UserError
from anigen.stylegan.config import Sampling
from anigen.stylegan.edits import Edit
from anigen.stylegan.generator import Generator

_MOST_PIXELS = 2**27  # in a sheet
_COARSE_STYLES = 4  # up to 8 px: pose and outline


class Source(Protocol):
    """What the figures need of a StyleGAN model."""

    generator: Generator
    resolution: tuple[int, int]

    def styles(self, seed: int, tags: Sequence[str] = (), truncation: float = 1) -> Tensor: ...

    def styler(self, settings: Sampling) -> Callable[[int, Sequence[str], float], Tensor]: ...

    def edit(self, settings: Sampling) -> Edit: ...

    def render(self, styles: Iterable[Tensor], batch: int | None = None) -> Iterator[Tensor]: ...


def compose(model: Source, tags: Sequence[str], seeds: Sequence[int], settings: Sampling) -> Figure:
    def pictures(styles: Iterable[Tensor]) -> Iterator[Image.Image]:
        return (picture for batch in model.render(styles, settings.batch) for picture in to_pictures(batch))

    donors = [] if settings.mix is None else parse_seeds(settings.mix, "mix")
    cells = (
        (len(seeds) + 1) * (len(donors) + 1) if donors else len(seeds) * len(settings.strengths or settings.truncation)
    )
    if cells * max(model.resolution[0] * model.resolution[1], 128**2) > _MOST_PIXELS:
        raise UserError(f"A sheet of {cells:,} pictures is too large. Give fewer seeds.")
    styles = model.styler(settings)
    keys = [
        styles(seed, tags, psi) for seed in (seeds[:1] if settings.latent else seeds) for psi in settings.truncation
    ]
    edit = model.edit(settings)
    if settings.strengths:
        noun = "seed" if settings.z is None and settings.w is None else "row"
        rows = ["projected"] if settings.latent else [f"{noun} {seed}" for seed in seeds]
        return _strengths(keys, rows, edit, settings, pictures)
    keys = [edit(key) for key in keys]
    if donors:
        count = model.generator.styles
        layers = chosen_layers(settings.layers, count) or range(min(_COARSE_STYLES, count // 2), count)
        mixed = mixing(keys, [model.styles(seed, tags, settings.truncation[0]) for seed in donors], layers)
        return Figure(grid([Image.new("RGB", model.resolution, "white"), *pictures(mixed)], len(donors) + 1))
    if not settings.video:
        return Figure(grid(list(pictures(keys)), len(settings.truncation)))
    if len(keys) < 2:
        raise UserError("A video moves between pictures. Give at least two seeds, such as seeds=0-7.")
    frames = pictures(spline(keys, settings.frames))
    return Figure(grid(list(pictures(keys))), Loop(frames, len(seeds) * settings.frames, settings.fps, settings.video))


def _strengths(
    keys: Sequence[Tensor],
    rows: Sequence[str],
    edit: Edit,
    settings: Sampling,
    pictures: Callable[[Iterable[Tensor]], Iterator[Image.Image]],
) -> Figure:
    """A row for each key. The video shows them side by side, going through the strengths and back."""
    assert settings.strengths
    strengths, frames = settings.strengths, settings.frames
    cells = list(pictures(edit(key, each) for key in keys for each in strengths))
    sheet = labelled_grid(cells, rows, [edit.label(each) for each in strengths])
    if not settings.video:
        return Figure(sheet)
    if len(strengths) < 2:
        raise UserError("A video moves between strengths. Give at least two, such as strengths=0,1.")
    legs = itertools.pairwise([*strengths, *strengths[-2::-1]])
    way = [start + (end - start) * i / frames for start, end in legs for i in range(frames)]
    sheets = (grid(list(pictures(edit(key, each) for key in keys))) for each in way)
    return Figure(sheet, Loop(sheets, len(way), settings.fps, settings.video))


def mixing(rows: Sequence[Tensor], columns: Sequence[Tensor], layers: Sequence[int]) -> Iterator[Tensor]:
    """The columns' own styles; then each row's own, and each row's with `layers` taken from each column."""
    yield from columns
    for row in rows:
        yield row
        for column in columns:
            yield torch.stack([column[i] if i in layers else own for i, own in enumerate(row)])


def spline(keys: Sequence[Tensor], frames: int) -> Iterator[Tensor]:
    """A closed Catmull–Rom spline: it passes through each key, `frames` apart, with a continuous velocity."""
    for i in range(len(keys)):
        a, b, c, d = (keys[(i + offset) % len(keys)] for offset in (-1, 0, 1, 2))
        for t in (frame / frames for frame in range(frames)):
            yield b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))


def chosen_layers(asked: str | None, count: int) -> Sequence[int] | None:
    if asked is None:
        return None
    if max(layers := parse_seeds(asked, "layers")) >= count:
        raise UserError(f"layers={asked}: this model has the layers 0-{count - 1}, coarsest first.")
    return layers
