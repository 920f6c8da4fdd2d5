"""Running a network on a larger picture than it learned, so that it draws its own pictures enlarged.

The low frequencies of a noisy picture are exactly a smaller noisy picture, whose noise is weaker by the ratio of their
sides (Hoogeboom et al. 2023). The network denoises that, and the higher frequencies are left to another.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Enlarged(NamedTuple):
    output: Tensor  # v or ε for the large picture
    hints: Tensor  # (B, 2C, H, W): the small prediction enlarged, and the noisy detail at unit variance


def enlarged(
    small: Callable[[Tensor], Tensor], z: Tensor, log_snr: Tensor, ratio: float, spread: Tensor, prediction: str
) -> Enlarged:
    """`small` maps the small noisy picture to its v or ε. `log_snr` (B,) is z's.

    Detail is taken to be Gaussian with that `spread`, (C, 1, 1), which gives the best guess that is linear in z.
    """
    signal, noise = (each.sigmoid().sqrt().view(-1, 1, 1, 1) for each in (log_snr, -log_snr))
    size = z.shape[2], z.shape[3]
    low = resampled(z, (max(1, round(size[0] / ratio)), max(1, round(size[1] / ratio))))
    norm = (signal**2 + (noise / ratio) ** 2).sqrt()
    alpha, sigma, inner = signal / norm, noise / ratio / norm, low / norm
    output = small(inner)
    if prediction == "v":
        x, epsilon = alpha * inner - sigma * output, sigma * inner + alpha * output
    else:
        x, epsilon = (inner - sigma * output) / alpha, output
    x, epsilon = resampled(x, size), resampled(epsilon, size) / ratio
    deviation = ((signal * spread) ** 2 + noise**2).sqrt()
    detail = (z - resampled(low, size)) / deviation
    hints = torch.cat([x.clamp(-4, 4), detail], 1)
    x, epsilon = x + signal * spread**2 / deviation * detail, epsilon + noise / deviation * detail
    return Enlarged(signal * epsilon - noise * x if prediction == "v" else epsilon, hints)


def resampled(x: Tensor, size: tuple[int, int]) -> Tensor:
    """By cutting or padding its cosine transform. Unlike other filters, that leaves white noise white."""
    with torch.autocast(x.device.type, enabled=False):
        rows, columns = (_resampling(old, new, x.device) for old, new in zip(x.shape[2:], size, strict=True))
        return rows @ x @ columns.T


def _resampling(old: int, new: int, device: torch.device) -> Tensor:
    """(new, old)."""
    frequencies = torch.arange(min(old, new), device=device)[:, None]
    before, after = ((frequencies * (torch.arange(n, device=device) + 0.5) * math.pi / n).cos() for n in (old, new))
    return (2 * after.T @ before - 1) / old  # the constant term counts once
