"""A direction from positive examples alone, in the manner of AdvStyle (Yang et al. 2021).

Its authors released no training code. Here the assessor and the direction take turns at a relativistic hinge loss, and
an identity loss holds each edit to its original. docs/editing.md lists what differs from the paper.
"""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from anigen.stylegan.editing.assessor import Assessor, relativistic_hinge
from anigen.stylegan.editing.reporting import reported
from anigen.stylegan.model import StyleGanModel

_RATE = 0.05
_HEAD_START = 30  # steps for which the assessor learns alone
_COLOUR, _LINES = 5, 2  # the identity loss's weights
_LINES_SIDE = 64  # px, to which a larger picture is reduced


def learn(
    model: StyleGanModel,
    positives: Iterator[Tensor],
    layers: Sequence[int],
    steps: int,
    identity: float,
    tags: Sequence[str],
) -> Tensor:
    """(styles, w_dim), with a vector of its own for each of the layers."""
    assessor, generator = Assessor(model), model.generator
    whitening = spread(model.random_styles(4096, tags)[:, 0])
    chosen = generator.mask(layers)
    # Learned in whitened coordinates, which keeps the edited styles near those that the generator trained on.
    units = torch.zeros(generator.styles, model.config.w_dim, device=model.device, requires_grad=True)
    optimizer, average = torch.optim.Adam([units], _RATE, (0.5, 0.99)), torch.zeros_like(units)
    for step in reported(range(steps), "Learning the direction"):
        reals = next(positives)
        styles = model.random_styles(len(reals), tags)
        originals = generator(styles)
        edits = generator(styles + chosen * units @ whitening)
        assessor.learn(reals, edits)
        if step >= min(_HEAD_START, steps // 4):
            loss = relativistic_hinge(assessor(edits), assessor(reals).detach())
            (units.grad,) = torch.autograd.grad(loss + identity * identity_loss(edits, originals), units)
            optimizer.step()
        average.lerp_(units.detach(), min(1, 4 / (step + 1)))  # adversarial updates oscillate, so average them
    return chosen * average @ whitening


def identity_loss(edits: Tensor, originals: Tensor) -> Tensor:
    """Few pixels should change colour, and the lines should stay where they are."""
    recoloured = ((edits - originals).square().mean(1) + 1e-3).sqrt().mean()
    return _COLOUR * recoloured + _LINES * (1 - F.cosine_similarity(lines(edits), lines(originals)).mean())


def lines(pictures: Tensor) -> Tensor:
    """(B, pixels): brightness less that of its surroundings."""
    grey = F.avg_pool2d(pictures.mean(1, keepdim=True), max(1, min(pictures.shape[2:]) // _LINES_SIDE))
    return (grey - F.avg_pool2d(grey, 5, 1, 2, count_include_pad=False)).flatten(1)


def spread(w: Tensor) -> Tensor:
    """The square root of the covariance of (N, w_dim)."""
    variances, axes = torch.linalg.eigh(w.T.cpu().double().cov())
    return torch.mm(axes * variances.clamp(min=0).sqrt(), axes.T).float().to(w)
