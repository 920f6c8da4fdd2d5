"""Finding dissolves and fades, which change too little from one drawing to the next to be seen as cuts.

In either, a drawing is a blend of an earlier and a later one. So it nearly is in a slow pan, but a true blend has
weaker edges: halfway, it has half their energy, however the scenes move.
"""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from anigen.data.imaging.signatures import Signature

_REACHES = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32  # drawings to either end
_LEAST_CHANGE = 12  # of 255, on average, between the ends
_UNEXPLAINED = 0.35  # the share of that change which the blend may miss, since both scenes may move
_NEARER = 0.4  # how far their energy may lie from that of a blend, towards that of the ends
_MOVED = 0.9
_WEAKER = 0.8  # the share of the ends' energy under which a drawing's edges are blended
_STEP = 0.3  # of the usual step, under which a transition has ended
_GAP = 3  # drawings
_CHUNK = 1024

Cells = NDArray[np.float32]  # (N, side, side)


def find(drawings: Sequence[Signature]) -> set[int]:
    """The drawings that lie within a transition."""
    luma = np.array([each.luma for each in drawings], np.uint8)
    found: set[int] = set()
    for reach in _REACHES:
        for start in range(reach, len(luma) - reach, _CHUNK):
            middles = np.arange(start, min(start + _CHUNK, len(luma) - reach))
            blends = _are_blends(*(luma[middles + step].astype(np.float32) for step in (-reach, 0, reach)))
            for middle in middles[blends].tolist():
                if middle not in found and not _is_motion(*luma[[middle - reach, middle, middle + reach]]):
                    found.update(_extent(luma, middle, reach))
    # Where a fade turns back, at its darkest, nothing is a blend.
    return found | {i for a, b in itertools.pairwise(sorted(found)) if b - a <= _GAP + 1 for i in range(a, b)}


def _are_blends(before: Cells, middle: Cells, after: Cells) -> NDArray[np.bool_]:
    whole, part = after - before, middle - before
    share, change = _dot(part, whole) / (_dot(whole, whole) + 1), np.abs(whole).mean((1, 2))
    missed = np.abs(part - share[:, None, None] * whole).mean((1, 2))
    blends = (change > _LEAST_CHANGE) & (np.abs(share - 0.5) < 0.2) & (missed < _UNEXPLAINED * change)
    before, middle, after, share = (each[blends] for each in (before, middle, after, share))
    first, between, last = map(_edge_energy, (before, middle, after))
    moved, blended = first + share * (last - first), _edge_energy(before + share[:, None, None] * (after - before))
    blends[blends] = (blended < _WEAKER * moved) & (between < blended + _NEARER * (moved - blended))
    return np.asarray(blends)


def _is_motion(before: NDArray[np.uint8], middle: NDArray[np.uint8], after: NDArray[np.uint8]) -> bool:
    """Whether the blend comes nearer to the middle drawing once its ends are moved halfway along the optical flow."""
    flow = np.zeros((*before.shape, 2), np.float32)
    cv2.calcOpticalFlowFarneback(before, after, flow, 0.5, 1, 11, 3, 5, 1.1, 0)
    rows, columns = np.indices(before.shape, np.float32)

    def moved(end: NDArray[np.uint8], share: float) -> NDArray[np.float32]:
        places = columns + share * flow[..., 0], rows + share * flow[..., 1]
        return np.asarray(cv2.remap(end, *places, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE), np.float32)

    def missed(travel: float) -> float:
        start = moved(before, -travel)
        whole, part = moved(after, travel) - start, middle - start
        return float(np.abs(part - whole * (part * whole).sum() / ((whole**2).sum() + 1)).mean())

    return missed(0.5) < _MOVED * missed(0)


def _extent(luma: NDArray[np.uint8], middle: int, reach: int) -> range:
    """As far as the drawings keep advancing from the one end towards the other."""
    before = luma[middle - reach].astype(np.float32)
    whole, start = luma[middle + reach] - before, max(0, middle - 3 * reach - 1)
    progress = ((luma[start : middle + 3 * reach + 2] - before) * whole).sum((1, 2)) / (whole**2).sum()
    near, here = (reach + 1) // 2, middle - start
    if (usual := np.median(np.diff(progress[here - near : here + near + 1]))) < 1 / (8 * reach):
        return range(0)  # the change came in jumps, as at cuts
    ahead = progress - _STEP * usual * np.arange(len(progress))  # it rises only during the transition
    return range(start + int(ahead[: here + 1].argmin()) + 1, middle + int(ahead[here:].argmax()))


def _edge_energy(cells: Cells) -> NDArray[np.float32]:
    down, across = np.diff(cells, 2, axis=1), np.diff(cells, 2, axis=2)
    return _dot(down, down) + _dot(across, across)


def _dot(a: Cells, b: Cells) -> NDArray[np.float32]:
    return np.asarray(np.einsum("nij,nij->n", a, b))
