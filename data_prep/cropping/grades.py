"""Which of two copies of a picture is the better."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from anigen.data.imaging import images
from anigen.pretrained.boxes import Box

_JUDGED_SIDE = 384  # px at most
_COARSE, _UNSEEN = 4, 0.015  # cycles across a box; and a share of the energy above those that adds nothing to see
_SHARPER, _LARGER, _FINER = 1.25, 1.05, 1.1  # the ratios that tell
_LOSSLESS = "PNG", "BMP", "TIFF"


class Grade(NamedTuple):
    """0 stands for what is not known."""

    detail: float  # the `side` to which it could shrink with little loss: an enlarged thumbnail has its old one
    side: float  # px, of a square of its area
    fineness: float  # its file's size; infinite if that is lossless, and least for a palette

    def beats(self, other: "Grade") -> bool:
        for ours, theirs, ratio in zip(self, other, (_SHARPER, _LARGER, _FINER), strict=True):
            if ours and theirs and (ours > ratio * theirs or theirs > ratio * ours):
                return ours > theirs
        return False


def of_size(size: tuple[float, ...]) -> Grade:
    return Grade(0, math.sqrt(math.prod(size)), 0)


def of_picture(image: Image.Image, data: bytes, subject: Box) -> Grade:
    with Image.open(io.BytesIO(data), formats=images.FORMATS) as stored:
        lossless = stored.format in _LOSSLESS or data[12:16] == b"VP8L"
        fineness = 1 if stored.mode == "P" else math.inf if lossless else len(data)
    side = of_size(image.size).side
    return Grade(side * _used_share(image.crop(subject)), side, fineness)


def _used_share(piece: Image.Image) -> float:
    """Of its frequencies. Sharpening a thumbnail cannot raise this above 1."""
    grey = piece.convert("L")
    grey.thumbnail((_JUDGED_SIDE, _JUDGED_SIDE), Image.Resampling.LANCZOS)
    values = np.asarray(grey, np.float32)
    window = np.outer(np.hanning(grey.height), np.hanning(grey.width)) ** 0.5
    energy = np.abs(np.fft.rfft2((values - values.mean()) * window)) ** 2
    frequency = np.maximum.outer(np.abs(np.fft.fftfreq(grey.height)), np.fft.rfftfreq(grey.width))
    above = np.bincount((frequency * max(grey.size)).round().astype(int).ravel(), energy.ravel())[::-1].cumsum()[::-1]
    if len(above) <= _COARSE:
        return 0
    return float((above > _UNSEEN * above[_COARSE]).mean()) * max(grey.size) / max(piece.size)
