"""Statistics of a picture's own pixels. Pretrained features are trained to ignore much of what these measure."""

import torch
import torch.nn.functional as F
from torch import Tensor

_OPPONENTS = (0.299, 0.587, 0.114), (0.5, -0.5, 0), (0.25, 0.25, -0.5)  # brightness, red against green, and blue
_OCTAVES = 4
_THUMBNAIL, _LEVELS = 48, 6  # of the histogram: the side that it is taken from, and each channel's bins


def centre(height: int, width: int) -> Tensor:
    """Weights (height * width) that sum to 1, for a mean in which the middle counts most. Backgrounds vary freely."""
    down, across = ((-torch.linspace(-1.5, 1.5, side).square()).softmax(0) for side in (height, width))
    return down.outer(across).flatten()


def sharpness(pictures: Tensor) -> Tensor:
    """uint8 (B, 3, H, W) to (B, 72): how much each channel changes, down and across, at four scales.

    Each is given as the logarithms of three norms, whose differences tell a few edges from an even grain.
    """
    x, found = torch.einsum("oc,bchw->bohw", torch.tensor(_OPPONENTS), pictures.float()), []
    for _ in range(_OCTAVES):
        weights = centre(*x.shape[2:])
        for axis in (2, 3):
            steps = x.diff(dim=axis, prepend=x.narrow(axis, 0, 1)).abs().flatten(2)
            found += [(steps.sqrt() @ weights) ** 2, (steps**2 @ weights) ** 0.5, ((steps**2) ** 2 @ weights) ** 0.25]
        x = F.avg_pool2d(x, 2, ceil_mode=True)
    return (torch.cat(found, 1) + 0.1).log()


def colours(pictures: Tensor) -> Tensor:
    """uint8 (B, 3, H, W) to (B, 216): the square root of a colour histogram."""
    x = F.adaptive_avg_pool2d(pictures.float(), _THUMBNAIL).flatten(2) * ((_LEVELS - 1) / 255)
    red, green, blue = (1 - (x[..., None] - torch.arange(_LEVELS)).abs()).clamp(min=0).unbind(1)
    red = red * centre(_THUMBNAIL, _THUMBNAIL)[:, None]
    return ((red[..., None] * green[..., None, :]).flatten(2).mT @ blue).flatten(1).sqrt()
