"""The regularisers. The two that take gradients are differentiated again by their callers."""

import math

import torch
from torch import Tensor


def r1_penalty(logits: Tensor, reals: Tensor) -> Tensor:
    """The squared norm of each logit's gradient, (B,) (Mescheder et al. 2018). The caller applies γ/2."""
    (gradient,) = torch.autograd.grad(logits.sum(), reals, create_graph=True)
    return gradient.square().sum((1, 2, 3))


def path_lengths(pictures: Tensor, styles: Tensor, direction: Tensor) -> Tensor:
    """How fast each picture moves along a Gaussian `direction` as its styles change, (B,) (Karras et al. 2020)."""
    along = (pictures * direction).sum() / math.sqrt(pictures.shape[2] * pictures.shape[3])
    (gradient,) = torch.autograd.grad(along, styles, create_graph=True)
    return gradient.square().sum(2).mean(1).sqrt()


def overshoot(pictures: Tensor) -> Tensor:
    """The mean square of how far pixels lie beyond [-1, 1], (B,)."""
    return (pictures.abs() - 1).relu().square().mean((1, 2, 3))
