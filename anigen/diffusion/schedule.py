"""Noise levels. A noisy picture is z = αx + σε, with α² + σ² = 1 and λ = ln(α²/σ²)."""

import torch
from diffusers import DDPMScheduler
from torch import Tensor

LEVELS = 1000


def log_snr(shift: float, spread: float = 1) -> Tensor:
    """λ at each level, (LEVELS,), falling: the cosine schedule, shifted as in Hoogeboom et al. 2023."""
    with torch.device("cpu"):
        cosine = DDPMScheduler(LEVELS, beta_schedule="squaredcos_cap_v2")
    table: Tensor = cosine.alphas_cumprod.double().logit() * spread + shift
    return table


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
