"""Finding the styles that draw a real picture (Karras et al. 2020, appendix D)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from anigen.pretrained.perceptual import Lpips
from anigen.stylegan.editing.reporting import reported
from anigen.stylegan.model import StyleGanModel

_RATE, _JITTER = 0.1, 0.05  # in units of the styles' spread
_PERCEIVED = 256  # px at most
_STARTS = 256  # random pictures, of which the nearest is the start


def project(
    model: StyleGanModel, target: Tensor, lpips: Lpips, steps: int, tether: float, tags: Sequence[str]
) -> Tensor:
    """Styles (styles, w_dim) for a picture (1, 3, H, W) in [-1, 1].

    Each layer has its own, and `tether` pulls them together: apart they fit better, and edit worse. The noise maps stay
    those that sampling uses, so the styles alone redraw the result.
    """
    starts = model.random_styles(_STARTS, tags)
    with torch.no_grad():
        errors = torch.cat([(model.generator(part) - target).square().mean((1, 2, 3)) for part in starts.split(8)])
        features = lpips.vgg(_perceived(target))
    spread, start = starts[:, 0].std(0).square().mean().sqrt(), starts[errors.argmin()].lerp(starts.mean(0), 0.5)
    shared, own = (torch.zeros_like(like).requires_grad_() for like in (start[0], start))
    optimizer = torch.optim.Adam([shared, own], _RATE)
    for step in reported(range(steps), "Projecting"):
        t = (step + 1) / (steps + 1)
        optimizer.param_groups[0]["lr"] = _RATE * min(1, 20 * t) * (1 - math.cos(math.pi * min(1, 4 * (1 - t)))) / 2
        jitter = torch.randn_like(shared) * _JITTER * max(0, 1 - t / 0.75) ** 2
        picture = model.generator((start + spread * (shared + own + jitter))[None])
        distance = lpips.of_features(lpips.vgg(_perceived(picture)), features).sum() + F.mse_loss(picture, target)
        optimizer.zero_grad()
        (distance + tether * own.square().mean()).backward()
        optimizer.step()
    return (start + spread * (shared + own)).detach()


def _perceived(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, math.ceil(max(x.shape[2:]) / _PERCEIVED))
