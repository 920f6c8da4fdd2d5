"""One decoding pass over one piece of footage. Its drawings wait in a file, so an episode takes little memory."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
from PIL import Image

from anigen.data.imaging import images
from anigen.data.imaging.images import Unusable
from anigen.data.store.clips import SHORTEST
from anigen.runtime.files import digest
from data_prep.clipping import letterbox, scenes
from data_prep.clipping.decoding import Frame, Pixels, Reader, reading
from data_prep.clipping.footage import Footage
from data_prep.clipping.scenes import Drawing
from data_prep.clipping.settings import Clipping

RESOLUTION = 256  # by default
_SAMPLED_SIDE = 480
_LEAST_SIDE = 16


class Spooled(NamedTuple):
    offset: int
    size: int
    content: str


@dataclass(frozen=True)
class Candidate:
    scene: int  # its first frame
    drawings: Sequence[Drawing[Spooled]]
    reason: str | None


@dataclass
class Cut:
    """What became of a piece of footage."""

    name: str
    stamp: str
    spool: Path
    content: str = ""  # a hash of its files
    reason: str | None = None
    size: tuple[int, int] = (0, 0)  # of the stored drawings
    suffix: Literal["png", "jpg"] = "png"
    crop: list[int] = field(default_factory=list)  # in the source's pixels
    candidates: list[Candidate] = field(default_factory=list)
    broken: set[int] = field(default_factory=set)  # frames


@dataclass(frozen=True)
class Cutter:
    settings: Clipping
    spools: Path
    threads: int  # for the decoder

    def __call__(self, footage: Footage) -> Cut:
        cut = Cut(footage.name, footage.stamp, self.spools / f"{digest(footage.name)}.spool")
        try:
            cut.content = footage.content()
            with reading(footage, self.threads) as reader, cut.spool.open("wb") as spool:
                frames, held, least = self._framed(reader, cut), self.settings.held, self.settings.cut
                runs = scenes.divide(frames, lambda pixels: _spooled(pixels, cut, spool), held, least)
        except Unusable as error:
            cut.reason = str(error)
        else:
            cut.candidates, cut.broken = list(self._candidates(runs)), reader.broken
        return cut

    def _framed(self, reader: Reader, cut: Cut) -> Iterator[Frame]:
        """Without bars or subtitles, and never enlarged."""
        settings, shown = self.settings, np.array(reader.size)
        area = np.array([0.0, 0, 1, 1])
        if settings.letterbox:
            area[:] = letterbox.picture_area(reader.sample_frames(_scaled(reader.size, _SAMPLED_SIDE / shown.max())))
        area[3] = min(area[3], 1 - settings.subtitles)
        inner = (area[2:] - area[:2]) * shown
        if inner.min() < _LEAST_SIDE:
            raise Unusable(f"too small: under {_LEAST_SIDE} px")
        size = _scaled(reader.size, (settings.resolution or RESOLUTION) / inner.min())
        x1, y1 = (area[:2] * size).round().astype(int).tolist()
        width, height = cut.size = _scaled(inner.tolist(), size[1] / shown[1])
        x1, y1 = min(x1, size[0] - width), min(y1, size[1] - height)
        cut.crop = (area * [*shown, *shown]).round().astype(int).tolist()
        cut.suffix = settings.format or images.usual_format(cut.size)
        for frame in reader.frames(size):
            yield frame._replace(pixels=frame.pixels[max(0, y1) : y1 + height, max(0, x1) : x1 + width])

    def _candidates(self, runs: list[scenes.Run[Spooled]]) -> Iterator[Candidate]:
        for scene, drawings, reason in runs:
            if reason or len(drawings) < SHORTEST:
                yield Candidate(scene, drawings, reason or "static")
            else:
                yield from (Candidate(scene, piece, None) for piece in scenes.pieces(drawings, self.settings.frames))


def _spooled(pixels: Pixels, cut: Cut, spool: BinaryIO) -> Spooled:
    data = images.encode(Image.fromarray(pixels), cut.suffix)
    return Spooled(spool.tell(), spool.write(data), hashlib.sha256(data).hexdigest())


def _scaled(size: Sequence[float], factor: float) -> tuple[int, int]:
    return max(1, round(size[0] * min(1, factor))), max(1, round(size[1] * min(1, factor)))
