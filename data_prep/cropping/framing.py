"""Where to cut around a detection, and turning that region into a sample."""

from collections.abc import Sequence

from PIL import Image

from anigen.data.images import padded
from anigen.vision.boxes import Box
from anigen.vision.upscaler import Upscaler
from data_prep.cropping.settings import Preset

Size = tuple[int, int]


def with_margins(box: Box, margins: Sequence[float]) -> Box:
    """Left, top, right and bottom, as multiples of the box's own width and height."""
    left, top, right, bottom = margins
    return Box(
        box.x1 - left * box.width, box.y1 - top * box.height, box.x2 + right * box.width, box.y2 + bottom * box.height
    )


def region(box: Box, wanted: Box, size: Size, preset: Preset, resolution: Size) -> Box:
    """What to cut from a picture of that `size`. An expanded region slides and shrinks to stay inside it."""
    if preset.fit == "expand":
        aspect, core = resolution[0] / resolution[1], box.clipped(wanted)
        height = min(max(wanted.height, wanted.width / aspect), size[1], size[0] / aspect)
        height = max(height, core.height, core.width / aspect)
        x1, x2 = _span(round(height * aspect), (wanted.x1 + wanted.x2) / 2, core.x1, core.x2, size[0])
        y1, y2 = _span(round(height), (wanted.y1 + wanted.y2) / 2, core.y1, core.y2, size[1])
        wanted = Box(x1, y1, x2, y2)
    cut = wanted.rounded().clipped(Box(0, 0, *size))
    return cut if cut.area else box


def _span(length: int, centre: float, first: float, last: float, limit: int) -> tuple[int, int]:
    """As near `centre` as it can lie while it covers `first` to `last` and stays within the picture."""
    start = min(max(centre - length / 2, last - length), first)
    start = round(max(0, min(start, limit - length)))
    return start, start + length


def magnification(cut: Box, preset: Preset, resolution: Size) -> float:
    ratios = resolution[0] / cut.width, resolution[1] / cut.height
    return max(ratios) if preset.fit == "keep" else min(ratios)


def render(piece: Image.Image, preset: Preset, resolution: Size, upscaler: Upscaler | None) -> tuple[Image.Image, Box]:
    """The sample, and where the piece lies in it."""
    scale = magnification(Box(0, 0, *piece.size), preset, resolution)
    width, height = (max(1, round(side * scale)) for side in piece.size)
    if preset.fit == "expand" and max(resolution[0] - width, resolution[1] - height) <= 2 * max(1, scale):
        width, height = resolution  # the cut was rounded to whole pixels
    while upscaler and scale > 1 and piece.width < width:
        piece = upscaler(piece)
    piece = piece.resize((width, height), Image.Resampling.LANCZOS)
    if preset.fit == "keep" or piece.size == resolution:
        return piece, Box(0, 0, width, height)
    sample, (x, y) = padded(piece, resolution, preset.fill)
    return sample, Box(x, y, x + width, y + height)
