"""What makes a crop unfit to train on."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from anigen.pretrained.boxes import Box, Kind
from data_prep.cropping.settings import Preset

_INTRUDES = 0.3  # the share of a head or a hand that counts as being in the crop
_SAME = 0.6  # the share of one box inside another from which both show one thing
_COLOUR_SIDE, _SHARPNESS_SIDE = 48, 256

# What lets in the crops that each rule rejects.
OVERRIDES = {
    "too small": "a higher crop.max_scale= or a lower resolution=",
    "another head": "crop.other_heads=true",
    "a hand": "crop.hands=true",
    "no figure": "crop.from_figure=false",
    "monochrome": "crop.min_colour=0 or crop=manga",
    "blurred": "a lower crop.min_sharpness=",
    "exact duplicate": "duplicates=true",
    "near duplicate": "duplicates=true",
    "repeated": "duplicates=true",
    "character cap": "a higher per_character=",
}


def crowding(box: Box, cut: Box, found: Mapping[Kind, Sequence[Box]], preset: Preset) -> str | None:
    """The reason to reject a crop that shows another head, or a hand. A figure's own head is the largest in its box."""
    faces = found["face"]
    inside = [face for face in faces if face.share_inside(box) > _SAME]
    own = box if preset.kind == "face" else max(inside, key=lambda face: face.area, default=None)
    others = [face for face in faces if not own or max(face.share_inside(own), own.share_inside(face)) < _SAME]
    if not preset.other_heads and any(face.share_inside(cut) > _INTRUDES for face in others):
        return "another head"
    if not preset.hands and any(hand.share_inside(cut) > _INTRUDES for hand in found["hand"]):
        return "a hand"
    return None


def quality(piece: Image.Image, preset: Preset, resolution: tuple[int, int]) -> str | None:
    if preset.min_colour and (value := colourfulness(piece)) < preset.min_colour:
        return f"monochrome: colour {value:.1f}"
    if preset.min_sharpness and (value := sharpness(piece, max(resolution))) < preset.min_sharpness:
        return f"blurred: sharpness {value:.3f}"
    return None


def colourfulness(piece: Image.Image) -> float:
    """The RMS chroma, of 255, that brightness does not explain: near 0 for grey, and for sepia or any one tint.

    Its main direction counts a third, since JPEG smears a tint along that one.
    """
    small = piece.resize((_COLOUR_SIDE,) * 2, Image.Resampling.BOX).convert("YCbCr")
    pixels = np.asarray(small, np.float64).reshape(-1, 3)
    brightness, chroma = np.vander(pixels[:, 0] / 255, 4), pixels[:, 1:]
    residual = chroma - brightness @ np.linalg.lstsq(brightness, chroma, rcond=1e-3)[0]
    least, most = np.linalg.eigvalsh(residual.T @ residual / len(residual)).clip(0)
    return float(np.sqrt(least + most / 9))


def sharpness(piece: Image.Image, side: int) -> float:
    """The strongest curvatures over the contrast, at no more than the sample's size. Flat colour does not lower it."""
    grey = piece.convert("L")
    grey.thumbnail((min(side, _SHARPNESS_SIDE),) * 2, Image.Resampling.BOX)
    y = np.asarray(grey, np.int16)
    return float(np.quantile(np.abs(_laplacian(y)), 0.995) / max(32, int(np.ptp(y))))


def detail(picture: Image.Image) -> float:
    """The RMS curvature, by which pictures of one size and subject are compared."""
    return float(np.sqrt(np.square(_laplacian(np.asarray(picture.convert("L"), np.int16)), dtype=np.float32).mean()))


def _laplacian(y: NDArray[np.int16]) -> NDArray[np.int16]:
    if min(y.shape) < 3:
        return np.zeros_like(y)
    return y[:-2, 1:-1] + y[2:, 1:-1] + y[1:-1, :-2] + y[1:-1, 2:] - 4 * y[1:-1, 1:-1]
