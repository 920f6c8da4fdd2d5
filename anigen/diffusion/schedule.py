"""Noise levels. A noisy picture is z = αx + σε, with α² + σ² = 1 and λ = ln(α²/σ²)."""

import math

import torch
from diffusers import DDPMScheduler
from torch import Tensor

LEVELS = 1000


def log_snr(shift: float) -> Tensor:
    """λ at each level, (LEVELS,), falling: the cosine schedule, shifted as in Hoogeboom et al. 2023."""
    with torch.device("cpu"):
        cosine = DDPMScheduler(LEVELS, beta_schedule="squaredcos_cap_v2")
    table: Tensor = cosine.alphas_cumprod.double().logit() + shift
    return table


def training_levels(place: Tensor, centre: float, spread: float) -> Tensor:
    """Uniform numbers in [0, 1) to levels, with the schedule's λ scaled by `spread` and moved up by `centre`.

    (0, 1) is uniform. Most of what makes a picture look right is learned at middling to low noise.
    """
    ratio = (place * math.pi / 2).tan().abs() ** spread * math.exp(-centre / 2)
    return (ratio.atan() * (2 * LEVELS / math.pi)).long().clamp(max=LEVELS - 1)


def sampling_levels(steps: int, noisiest: int = LEVELS - 1) -> list[int]:
    """Evenly spaced and falling. The last step goes from one spacing above zero to the clean picture."""
    count = max(noisiest + 1, steps)
    return [count * step // steps - 1 for step in range(steps, 0, -1)]


def alpha_sigma(log_snr: Tensor) -> tuple[Tensor, Tensor]:
    """Each (B, 1, 1, 1), from λ (B,)."""
    log_snr = log_snr.view(-1, 1, 1, 1)
    return log_snr.sigmoid().sqrt(), (-log_snr).sigmoid().sqrt()


def target(prediction: str, x: Tensor, noise: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
    """What the network learns to output: ε, or v = αε − σx (Salimans and Ho 2022)."""
    return noise if prediction == "epsilon" else alpha * noise - sigma * x


def denoised(prediction: str, output: Tensor, z: Tensor, alpha: float, sigma: float) -> Tensor:
    """The picture x̂ that the network's output implies."""
    return (z - sigma * output) / alpha if prediction == "epsilon" else alpha * z - sigma * output
