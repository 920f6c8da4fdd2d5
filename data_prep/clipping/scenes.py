"""Telling drawings apart, and finding the cuts between them with PySceneDetect's detectors."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from scenedetect import AdaptiveDetector, ContentDetector, FrameTimecode

from anigen.data.imaging.images import Unusable
from anigen.data.imaging.signatures import Signature, signature
from data_prep.clipping import transitions
from data_prep.clipping.decoding import Frame, Pixels

MAX_FRAMES = 1_000_000  # of one video: over eleven hours
_THUMBNAIL, _BLOCK = 192, 4  # px: a frame's longer side, and that of a block in it
_WINDOW = 2  # drawings on either side, with which a change is compared
_LONG_HOLD = 5  # frames
_CERTAIN = 3  # a change of this many times the threshold is a cut, however busy the frames around it are
_BLANK = 3  # of 255: the spread within a frame that shows nothing


@dataclass
class Drawing[Kept]:
    start: int  # the number of its first frame
    hold: int  # frames
    appears: float  # seconds
    ends: float
    kept: Kept  # of its pixels
    signature: Signature
    blank: bool


class Run[Kept](NamedTuple):
    """Drawings in a row, within one scene."""

    scene: int  # its first frame
    drawings: list[Drawing[Kept]]
    reason: str | None  # for which they are of no use


def divide[Kept](frames: Iterable[Frame], keep: Callable[[Pixels], Kept], held: float, cut: float) -> list[Run[Kept]]:
    """Each frame is compared with its drawing's first, so that a slow pan adds up to a new one."""
    drawings, cuts, latest = list[Drawing[Kept]](), Cuts(cut), None
    with _one_opencv_thread():
        for frame in frames:
            if frame.number >= MAX_FRAMES:
                raise Unusable(f"too long: over {MAX_FRAMES:,} frames")
            small = thumbnail(frame.pixels)
            if drawings:
                drawings[-1].hold, drawings[-1].ends = frame.number - drawings[-1].start, frame.seconds
            if latest is None or change(small, latest) > held:
                cuts.add(len(drawings), latest := small, drawings[-1].hold if drawings else 0)
                appearance = signature(Image.fromarray(small)), is_blank(small)
                drawings.append(Drawing(frame.number, 0, frame.seconds, 0, keep(frame.pixels), *appearance))
            drawings[-1].hold += 1
            drawings[-1].ends = frame.seconds + frame.duration
        return list(_runs(drawings, cuts.finish()))


def _runs[Kept](drawings: list[Drawing[Kept]], starts: set[int]) -> Iterator[Run[Kept]]:
    """No run crosses a blank frame, which may lie between two scenes, or be only something passing by."""
    blended = transitions.find([each.signature for each in drawings])
    starts = starts - blended | {i + 1 for i in blended} - blended
    reasons = ["blank" if each.blank else "transition" if i in blended else None for i, each in enumerate(drawings)]
    for start, end in itertools.pairwise(sorted({0, len(drawings)} | starts)):
        for reason, group in itertools.groupby(range(start, end), reasons.__getitem__):
            yield Run(drawings[start].start, [drawings[i] for i in group], reason)


@contextlib.contextmanager
def _one_opencv_thread() -> Iterator[None]:
    """Its work here is on thumbnails, for which more threads cost more than they save."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


def thumbnail(pixels: Pixels) -> Pixels:
    height, width = pixels.shape[:2]
    size = [max(1, round(side * _THUMBNAIL / max(width, height) / _BLOCK)) * _BLOCK for side in (width, height)]
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)


def change(a: Pixels, b: Pixels) -> float:
    """The largest mean difference in any block of two thumbnails. Noise averages out; a moving mouth does not."""
    blocks = cv2.resize(cv2.absdiff(a, b), None, fx=1 / _BLOCK, fy=1 / _BLOCK, interpolation=cv2.INTER_AREA)
    return float(blocks.max())


def is_blank(small: Pixels) -> bool:
    return bool(cv2.meanStdDev(small)[1].max() < _BLANK)


class Cuts:
    """The detectors see drawings, not frames: on threes, each new drawing would stand out as a cut does."""

    def __init__(self, threshold: float) -> None:
        self._detectors = [
            AdaptiveDetector(min_scene_len=0, window_width=_WINDOW, min_content_val=threshold),
            ContentDetector(_CERTAIN * threshold, min_scene_len=0),
        ]
        self._seen: list[int] = []  # the drawing that each of the detectors' frames showed
        self._latest: Pixels | None = None
        self._found: set[int] = set()

    def add(self, number: int, small: Pixels, hold_before: int) -> None:
        """A long hold is shown to the detectors as repeats, or a run of still scenes would look like one busy scene."""
        if hold_before >= _LONG_HOLD:
            self._repeat_latest()
        self._latest = np.ascontiguousarray(small[::2, ::2, ::-1])
        self._show(number)
        if not number:
            self._repeat_latest()

    def finish(self) -> set[int]:
        """The drawings that begin a scene."""
        self._repeat_latest()
        return self._found

    def _repeat_latest(self) -> None:
        for _ in range(_WINDOW * bool(self._seen)):
            self._show(self._seen[-1])

    def _show(self, number: int) -> None:
        assert self._latest is not None
        place = FrameTimecode(len(self._seen), 24.0)
        self._seen.append(number)
        for detector in self._detectors:
            self._found.update(self._seen[cut.frame_num] for cut in detector.process_frame(place, self._latest))


def pieces[Item](scene: Sequence[Item], longest: int) -> list[Sequence[Item]]:
    """Divide a scene into the fewest clips of at most `longest` items, of nearly equal lengths."""
    count = -(-len(scene) // longest)
    return [scene[start:end] for start, end in itertools.pairwise(len(scene) * i // count for i in range(count + 1))]
