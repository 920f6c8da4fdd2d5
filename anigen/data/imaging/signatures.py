"""Recognising a picture again after resizing, recompressing or mirroring, at a constant cost for each.

Locality-sensitive hashes find a few candidates among the earlier pictures, whose thumbnails are then compared.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SIDE, _CHROMA_SIDE = 32, 8
_BANDS, _BITS = 10, 24  # a copy shares at least one band with its original; unrelated pictures rarely do
_TOLERANCE = 12  # of 255, in every cell, so that another expression or eye colour is another picture


@dataclass(frozen=True)
class Signature:
    thumbnail: bytes  # luma, then both chroma planes
    buckets: list[int]

    @property
    def luma(self) -> NDArray[np.int16]:
        return _planes(self.thumbnail)[0]

    def matches(self, thumbnail: bytes) -> bool:
        pairs = list(zip(_planes(self.thumbnail), _planes(thumbnail), strict=True))
        return any(all(np.abs(a[..., ::step] - b).max() <= _TOLERANCE for a, b in pairs) for step in (1, -1))

    def resembles(self, thumbnail: bytes) -> bool:
        """On average, as do two cuts of one face that are a few pixels apart."""
        ours, theirs = self.luma, _planes(thumbnail)[0]
        return any(np.abs(ours[:, ::step] - theirs).mean() <= 1.5 * _TOLERANCE for step in (1, -1))

    @functools.cached_property
    def outline(self) -> bytes:
        """Eight cells a side: enough to know a picture again, and too few to show it."""
        luma, chroma = _planes(self.thumbnail)
        step = _SIDE // _CHROMA_SIDE
        cells = luma.reshape(_CHROMA_SIDE, step, _CHROMA_SIDE, step).mean((1, 3)).round()
        return np.concatenate([cells[None], chroma]).astype(np.uint8).tobytes()

    def gap(self, outline: bytes) -> int | None:
        """The largest difference from an outline, mirrored or not. None for one of another picture."""
        ours, theirs = (np.frombuffer(each, np.uint8).reshape(-1, _CHROMA_SIDE) for each in (self.outline, outline))
        gap = min(int(np.abs(ours[:, ::step].astype(np.int16) - theirs).max()) for step in (1, -1))
        return gap if gap <= _TOLERANCE else None


def _planes(thumbnail: bytes) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    values = np.frombuffer(thumbnail, np.uint8).astype(np.int16)
    return values[: _SIDE**2].reshape(_SIDE, _SIDE), values[_SIDE**2 :].reshape(2, _CHROMA_SIDE, _CHROMA_SIDE)


@functools.cache
def _hashing() -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The lower half of the cosine transform, and the coefficients that each band reads."""
    cosines = np.cos(np.pi * np.outer(np.arange(_SIDE // 2), np.arange(_SIDE) + 0.5) / _SIDE)
    # Ledgers store the buckets, so this uses the generator whose stream NumPy never changes.
    random = np.random.RandomState(0)
    return cosines, np.array([1 + random.permutation(_SIDE**2 // 8 - 1)[:_BITS] for _ in range(_BANDS)])


def signature(picture: Image.Image) -> Signature:
    small = picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=6).convert("YCbCr")
    luma, chroma = np.asarray(small)[..., 0], np.asarray(small.reduce(_SIDE // _CHROMA_SIDE))[..., 1:]
    return from_thumbnail(luma.tobytes() + chroma.transpose(2, 0, 1).tobytes())


def from_thumbnail(thumbnail: bytes) -> Signature:
    luma, (cosines, bands) = _planes(thumbnail)[0], _hashing()
    signs = (cosines @ luma @ cosines[::2].T).flatten() > 1e-6  # mirroring leaves the even frequencies alone
    buckets = signs[bands] @ (1 << np.arange(_BITS)) + (np.arange(_BANDS) << _BITS)
    return Signature(thumbnail, buckets.tolist())
