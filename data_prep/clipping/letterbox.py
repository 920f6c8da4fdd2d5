"""Finding black bars. One dark frame proves nothing, so they must be there in frames from all over."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from data_prep.clipping.decoding import Pixels

_BLACK = 24  # of 255
_SOFT_EDGE = 3  # px, over which a bar may fade into the picture


def picture_area(frames: Sequence[Pixels]) -> tuple[float, float, float, float]:
    """x1, y1, x2, y2, as shares of the frame."""
    lit = np.stack(frames).max(3) > _BLACK
    top, bottom = _bars(lit.mean(2).max(0))
    left, right = _bars(lit[:, top : lit.shape[1] - bottom].mean(1).max(0))
    height, width = lit.shape[1:]
    return left / width, top / height, 1 - right / width, 1 - bottom / height


def _bars(lit: NDArray[np.float64]) -> tuple[int, int]:
    """From how much of each line is ever lit, the lines to cut from either end."""
    near, far = _depth(lit), _depth(lit[::-1])
    lower = lit[len(lit) - near + _SOFT_EDGE :]
    if near and not far and lower.max(initial=0) < 0.5:  # subtitles are written on the lower bar
        return near, near
    return (near, far) if near and far else (0, 0)


def _depth(lit: NDArray[np.float64]) -> int:
    """A bar ends at once in a mostly lit line. A figure on a black ground does not."""
    depth = int((lit > 0.02).argmax())
    return depth + 1 if depth and lit[depth : depth + _SOFT_EDGE].max() > 0.6 and lit[depth + _SOFT_EDGE :].any() else 0
