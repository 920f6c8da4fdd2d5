"""Videos and datasets of clips as sources of pictures: a few sharp frames from each scene, and no repeats."""

import functools
import io
import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from anigen.data.imaging import images
from anigen.data.loading.dataset import Dataset
from anigen.data.sources import Entry
from anigen.pretrained.boxes import Box
from anigen.runtime.files import digest
from anigen.runtime.settings import counted, reduced
from data_prep.clipping.footage import VIDEOS, Footage
from data_prep.clipping.settings import Clipping
from data_prep.cropping.filters import detail

log = logging.getLogger(__name__)

_SEARCHED_SIDE = 384  # px, at which scenes are found and frames compared
_THREADS = 2
_LOOK, _SLACK = 32, 4  # px: of a face's thumbnail, and how far a detector's box may shift in it
_ALIKE = 0.85  # the correlation from which two show the same
_COMPARED = 12  # faces, of those nearest in colour

Look = NDArray[np.uint8]


class _Still(NamedTuple):
    frame: int
    hold: int
    detail: float


def is_video(name: str) -> bool:
    """An animated picture is known only by its contents."""
    return name.lower().endswith(VIDEOS) and not name.lower().endswith(images.SUFFIXES)


@dataclass(frozen=True)
class Video:
    file: Entry

    @classmethod
    def in_memory(cls, name: str, data: bytes) -> "Video":
        return cls(Entry(name, len(data), None, functools.partial(io.BytesIO, data)))

    def frames(self, per_scene: int) -> Iterator[tuple[int, Image.Image]]:
        """It is decoded twice, since a scene's frames at full size would not fit in memory."""
        from data_prep.clipping import decoding, scenes

        held, cut = (Clipping.model_fields[name].default for name in ("held", "cut"))
        with decoding.reading(Footage(self.file.name, "", [self.file], is_video=True), _THREADS) as reader:
            small = reader.frames(reduced(reader.size, _SEARCHED_SIDE))
            runs = scenes.divide(small, lambda pixels: detail(Image.fromarray(pixels)), held, cut)
            wanted: set[int] = set()
            for _, scene in itertools.groupby((run for run in runs if not run.reason), lambda run: run.scene):
                # The first frame of a hold is often the worst coded.
                stills = [_Still(d.start + d.hold // 2, d.hold, d.kept) for run in scene for d in run.drawings]
                wanted.update(still.frame for still in _sharpest(stills, per_scene))
            wanted -= reader.broken
            for frame in itertools.islice(reader.frames(reader.size, wanted), len(wanted)):
                yield frame.number, Image.fromarray(frame.pixels)


class _Stored(NamedTuple):
    sample: int
    frame: int
    hold: int


@dataclass(frozen=True, eq=False)
class StoredVideo:
    """The clips that a dataset has of one video."""

    dataset: Dataset
    source: str
    scenes: dict[int, list[_Stored]] = field(default_factory=dict)  # by first frame

    def entry(self, name: str) -> Entry:
        """As a file of the source, it is a list of its drawings' keys, which are hashes of their contents."""
        keys = " ".join(self.dataset.keys(each.sample for scene in self.scenes.values() for each in scene))
        return Entry(name, len(keys), digest(keys), functools.partial(io.BytesIO, keys.encode()))

    def frames(self, per_scene: int) -> Iterator[tuple[int, Image.Image]]:
        for scene in self.scenes.values():
            samples = {each.frame: each.sample for each in scene}
            stills = [_Still(each.frame, each.hold, detail(self._picture(each.sample))) for each in scene]
            yield from ((still.frame, self._picture(samples[still.frame])) for still in _sharpest(stills, per_scene))

    def _picture(self, sample: int) -> Image.Image:
        return images.decode(self.dataset.picture_bytes(sample))[0]


def stored_videos(dataset: Dataset) -> dict[str, StoredVideo]:
    """By name, with only the drawings that a model may train on: neither held out nor excluded."""
    videos, kept = dict[str, StoredVideo](), set(dataset.kept.tolist())
    name, source, end = "", "", -1
    for first in dataset.clips["first"].tolist():
        record = dataset.record(first)
        if record["source"] != source or record["start"] <= end:  # generated clips share a source, and all start at 0
            name = source = record["source"]
            name += f" ({dataset.key(first)})" * (name in videos)
        starts, end = itertools.accumulate(record["holds"], initial=record["start"]), record["end"]
        for drawing in map(_Stored, itertools.count(first), starts, record["holds"]):
            if drawing.sample in kept:
                video = videos.setdefault(name, StoredVideo(dataset, source))
                video.scenes.setdefault(record.get("scene", 0), []).append(drawing)
    if held_out := int(dataset.clips["held_out"].sum()):
        log.info(f"Leaving out {counted(held_out, 'held-out clip')}.")
    return videos


def _sharpest(stills: Sequence[_Still], count: int) -> list[_Still]:
    """One from each of that many equal stretches of the scene."""
    holds = np.array([each.hold for each in stills])
    stretches = ((holds.cumsum() - holds / 2) * count / holds.sum()).astype(int)
    groups = itertools.groupby(zip(stretches.tolist(), stills, strict=True), lambda pair: pair[0])
    return [max((still for _, still in group), key=lambda still: still.detail) for _, group in groups]


def look(image: Image.Image, box: Box) -> Look:
    around = box.with_margins([_SLACK / (_LOOK - 2 * _SLACK)] * 4).rounded()
    return np.asarray(image.crop(around).resize((_LOOK, _LOOK), Image.Resampling.BILINEAR))


def repeats(looks: Sequence[Look]) -> dict[int, int]:
    """For each that shows an earlier one's face in the same pose, that one. A mouth that moves makes no new face."""
    middles = [np.ascontiguousarray(each[_SLACK:-_SLACK, _SLACK:-_SLACK]) for each in looks]
    colours = np.array([cv2.resize(each, (3, 3), interpolation=cv2.INTER_AREA).ravel() for each in middles], np.int16)
    kept, found = list[int](), dict[int, int]()
    for i, middle in enumerate(middles):
        nearest = (kept[k] for k in np.abs(colours[kept] - colours[i]).sum(1).argsort(kind="stable")[:_COMPARED])
        alike = (k for k in nearest if cv2.matchTemplate(looks[k], middle, cv2.TM_CCOEFF_NORMED).max() > _ALIKE)
        if (original := next(alike, None)) is None:
            kept.append(i)
        else:
            found[i] = original
    return found
