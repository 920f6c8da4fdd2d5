"""Giving strength 1 a meaning: fitting a direction, and its adaptation, until every picture reads 1 on a gauge."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from anigen.stylegan.adaptation import Adaptation
from anigen.stylegan.editing.advstyle import lines, spread
from anigen.stylegan.editing.gauge import Gauge, jittered, reduced
from anigen.stylegan.editing.reporting import reported
from anigen.stylegan.model import StyleGanModel

_TRAITS = 16
_RATE, _TRAITS_RATE, _MOVES_RATE = 0.05, 0.03, 0.02
_TUNED_WIDTH = 64  # the w_dim at which the rates and weights were chosen
_READING, _TYPICAL, _LENGTH = 2.0, 2.0, 0.2  # the losses' weights
_COLOUR, _LINES, _TINT = 2.0, 4.0, 8.0  # and those within `harm`
_COMPANY = 0.4  # spreads, of a random move that stands for other edits
_WITHIN = 0.15  # what a change costs where the attribute shows, as a share of its cost elsewhere
_TRIED, _NEARLY = 64, 0.75  # pictures, and the reading that counts as having the attribute


class Found(NamedTuple):
    direction: Tensor  # (w_dim,) or (styles, w_dim)
    adaptation: Adaptation | None = None
    success: float | None = None  # the share of pictures that have the attribute at strength 1, by the gauge


def calibrated(
    model: StyleGanModel,
    start: Tensor,
    gauge: Gauge,
    layers: Sequence[int],
    tags: Sequence[str],
    steps: int,
    batch: int,
    identity: float,
) -> Found:
    """Moves are learned in units of the styles' spread and kept short there, so that several add up without harm."""
    generator, w = model.generator, model.random_styles(4096, tags)[:, 0]
    centre, colouring, chosen = w.mean(0), spread(w), generator.mask(layers)
    whitening = torch.linalg.pinv(colouring.cpu(), rtol=0.01, hermitian=True).to(w)
    usual = (chosen * start.detach() @ whitening).requires_grad_()
    traits = (torch.randn(len(centre), _TRAITS, device=w.device) / (4 * len(centre)) ** 0.5).requires_grad_()
    moves = w.new_zeros(_TRAITS, *usual.shape).requires_grad_()
    width = (_TUNED_WIDTH / len(centre)) ** 0.5  # Adam moves every coordinate at once, so wider needs slower
    rates = {usual: _RATE * width, traits: _TRAITS_RATE * width**2, moves: _MOVES_RATE * width}
    optimizer = torch.optim.Adam([{"params": [each], "lr": rate} for each, rate in rates.items()], betas=(0.8, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 - 2 * step / steps))
    for _ in reported(range(steps), "Calibrating"):
        styles = model.random_styles(batch, tags)
        units = chosen * (usual + Adaptation(centre, whitening @ traits, moves)(styles))
        styles = styles + _COMPANY * torch.randn_like(styles) @ colouring
        originals, edits = (reduced(generator(each)) for each in (styles, styles + units @ colouring))
        loss = _READING * (1 - gauge(jittered(edits))).relu().mean() + identity * harm(edits, originals, gauge.region)
        loss = loss + _TYPICAL * atypical(edits, gauge) + _LENGTH * units.square().mean() / width**2
        for each, gradient in zip(rates, torch.autograd.grad(loss, list(rates)), strict=True):
            each.grad = gradient
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        direction = chosen * usual @ colouring
        adaptation = Adaptation(centre, whitening @ traits, chosen * moves @ colouring)
        tried = model.random_styles(_TRIED, tags).split(batch)
        readings = torch.cat([gauge(reduced(generator(each + direction + adaptation(each)))) for each in tried])
    return Found(direction, adaptation, float((readings >= _NEARLY).float().mean()))


def harm(edits: Tensor, originals: Tensor, region: Tensor) -> Tensor:
    """The change of colours and of lines, mostly outside the attribute's region. A line that fades has changed.

    A tint that all the edits share costs most, since that is what undoes another edit.
    """
    costs = 1 - (1 - _WITHIN) * region
    recoloured = _distance(edits - originals)
    redrawn = F.smooth_l1_loss(lines(edits), lines(originals), reduction="none", beta=0.05).view_as(recoloured)
    tint = _distance((edits - originals).mean(0))
    return (costs * (_COLOUR * recoloured + _LINES * redrawn)).mean() + _TINT * ((1 - region) * tint).mean()


def atypical(edits: Tensor, gauge: Gauge) -> Tensor:
    """How far the mean edit is from the mean positive, in the attribute's region. A gauge alone accepts odd hues."""
    return (gauge.region * _distance(edits.mean(0) - gauge.typical)).sum() / gauge.region.sum().clamp(min=1)


def _distance(difference: Tensor) -> Tensor:
    """(..., 3, H, W) to (..., H, W), and smooth at zero."""
    return (difference.square().mean(-3) + 1e-4).sqrt()
