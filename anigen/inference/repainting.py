"""Sampling with image=: the part of a picture that is to be drawn anew."""

from pathlib import Path

from PIL import Image, ImageDraw

from anigen.inference.finding import Finder
from anigen.models.pictures import as_picture
from anigen.runtime.errors import UserError

_MARGINS = (0.15,) * 4  # around a detection, which may cut off a fingertip


def mask_of(picture: Image.Image, given: Path | Image.Image | None, finder: Finder | None) -> Image.Image | None:
    """A given mask's white or transparent parts, or the boxes that a detector finds. None is the whole picture."""
    if given and finder:
        raise UserError("With image=, give one of mask= (white or transparent where to draw) and region=hand or face.")
    if given:
        return as_picture(given, "mask").convert("L")
    if not finder:
        return None
    if not (boxes := finder.boxes(picture)):
        raise UserError("The detector finds nothing to repaint. Paint a mask=, or lower hand_threshold=.")
    mask = Image.new("L", picture.size)
    for box in boxes:
        ImageDraw.Draw(mask).rectangle(box.with_margins(_MARGINS), 255)
    return mask
