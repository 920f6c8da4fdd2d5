"""Where to cut around a detection, and turning that region into a sample."""

from PIL import Image

from anigen.data.imaging.images import padded
from anigen.pretrained.boxes import Box
from anigen.pretrained.upscaler import Upscaler
from data_prep.cropping import panels
from data_prep.cropping.settings import Preset

Size = tuple[int, int]

_BORDERS = 4
_LOOSE = 0.2  # the share of a face's box, at each side, that may lie beyond its panel


def region(box: Box, wanted: Box, image: Image.Image, preset: Preset, resolution: Size) -> Box:
    """What to cut. It shrinks to stay within its panel, and slides only if it would then be too small."""
    bounds = Box(0, 0, *image.size)
    core = box.with_margins([-_LOOSE * (preset.kind == "face")] * 4)
    cut = _within(bounds, box, wanted, preset, resolution)
    for _ in range(_BORDERS if preset.panels else 0):  # beside one border, another may not have shown
        if (inner := bounds.clipped(panels.panel(image, cut, core))) == bounds or not core.clipped(inner).area:
            break
        bounds, core = inner, core.clipped(inner)
        cut = _within(bounds.clipped(cut), core, wanted, preset, resolution)
        if magnification(cut, preset, resolution) > preset.max_scale:
            cut = _within(bounds, core, wanted, preset, resolution)
    return cut


def _within(bounds: Box, box: Box, wanted: Box, preset: Preset, resolution: Size) -> Box:
    if preset.fit == "expand":
        inside, size = (-bounds.x1, -bounds.y1), (int(bounds.width), int(bounds.height))
        framed = box.mapped((1, 1), inside).framed(wanted.mapped((1, 1), inside), size, resolution[0] / resolution[1])
        wanted = framed.mapped((1, 1), (bounds.x1, bounds.y1))
    cut = wanted.rounded().clipped(bounds)
    return cut if cut.area else box.rounded()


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
