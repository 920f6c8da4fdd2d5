"""Finding the borders of a comic's panel, and a film's bars: straight edges with plain white or black beyond them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from anigen.pretrained.boxes import Box

_SIDE = 320  # px, to about which a cut is shrunk
_AROUND = 4  # px beyond the cut, so that a gutter which barely shows is seen
_PAPER, _INK, _OUTLINE = 225, 14, 90  # of 255: the least of a white gutter, the most of a black one and of a frame
_CONTRAST = 24  # between a gutter and its panel
_SOFT = 2  # px, over which one turns into the other
_STRAIGHT, _PLAIN = 0.7, 0.85  # the shares of a cut's side along which the edge must run, and the gutter
_SHORT = 0.03  # the share of that side by which the edge may miss its ends
_SLOPES = np.array(sorted(np.arange(-45, 46) / 150, key=abs))  # up to 17 degrees
_THICKEST = 0.05  # of a frame, as a share of the cut

Plane = NDArray[np.int16]


def panel(image: Image.Image, cut: Box, core: Box) -> Box:
    """The picture, less what lies beyond any border that crosses `cut` and leaves `core` whole."""
    factor, whole = max(1, round(max(cut.width, cut.height) / _SIDE)), Box(0, 0, *image.size)
    reach = _AROUND * factor
    seen = Box(cut.x1 - reach, cut.y1 - reach, cut.x2 + reach, cut.y2 + reach).clipped(whole)
    red, green, blue = (np.asarray(band, np.int16) for band in image.crop(seen).reduce(factor).split())
    lightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    inwards = 1, 1, -1, -1

    def depth(side: int, corners: tuple[int, int] | None = None) -> int:
        """Each side is turned to the top. Sides count clockwise from the left."""
        room = int(inwards[side] * (core[side] - seen[side]) / factor)
        return _border(np.rot90(darkest, side - 1), np.rot90(lightest, side - 1), room, corners)

    # Straight hair on a white ground is an edge too, but only a border runs from end to end, or into another.
    likely = [depth(side) for side in range(4)]
    depths = [likely[side] and depth(side, (likely[side - 1], likely[(side + 1) % 4])) for side in range(4)]
    return Box(*(seen[i] + inwards[i] * depths[i] * factor if depths[i] else whole[i] for i in range(4)))


def _border(darkest: Plane, lightest: Plane, room: int, corners: tuple[int, int] | None) -> int:
    """The first row that is clear of any border which starts in the top `room` rows. 0 if there is none.

    It must reach its `corners`, which lie that many columns from the left and from the right.
    """
    lines = [*_lines(darkest, _PAPER, room, corners), *_lines(255 - lightest, 255 - _INK, room, corners)]
    if not lines:
        return 0
    line, columns = max(lines, key=np.max) + _SOFT, np.arange(darkest.shape[1])
    for thickness in range(int(_THICKEST * len(darkest)) + _SOFT):  # a frame that is drawn around the panel
        if (lightest[(line + thickness).clip(0, len(darkest) - 1), columns] < _OUTLINE).mean() < _STRAIGHT:
            line += thickness + bool(thickness)
            break
    return min(int(line.max()) + 1, room + _SOFT)


def _lines(light: Plane, least: int, room: int, corners: tuple[int, int] | None) -> Iterator[NDArray[np.int64]]:
    """The last row of each light gutter, in every column. Each point of an edge votes for the lines through it."""
    height, width = light.shape
    if (room := min(room, height - _SOFT - 1)) < 1:
        return
    plain = light >= least
    edges = plain[:room] & ~plain[1 : room + 1] & (light[:room] - light[1 + _SOFT : room + 1 + _SOFT] > _CONTRAST)
    if edges.any(0).mean() < _STRAIGHT:
        return
    (ys, xs), columns = edges.nonzero(), np.arange(width)
    for slope in _SLOPES:
        rise = (slope * columns).round().astype(np.int64)
        votes = np.convolve(np.bincount(ys - rise[xs] + width), np.ones(3), "same")
        for start in np.flatnonzero(votes >= _STRAIGHT * width) - width:
            on_line = xs[np.abs(ys - rise[xs] - start) <= 1]
            short = corners and max(on_line.min() - corners[0], width - corners[1] - on_line.max()) > _SHORT * width
            if not short and plain[(start + rise - 1).clip(0, height - 1), columns].mean() >= _PLAIN:
                yield start + rise
