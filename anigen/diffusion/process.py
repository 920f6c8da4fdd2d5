"""The noise process. A noisy sample is z = αx + σε, with α² + σ² = 1 and λ = ln(α²/σ²)."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from diffusers import DDPMScheduler
from torch import Tensor

LEVELS = 1000
# The λ at which sampling starts. Below the second, dividing by α magnifies an ε-model's errors too much.
_LOWEST = {"v": -12, "epsilon": -5.1}


class Level(NamedTuple):
    """A noise level as plain numbers, which can be read without waiting for a device."""

    timestep: int
    log_snr: float
    alpha: float
    sigma: float


@dataclass(frozen=True)
class NoiseProcess:
    log_snr: Tensor  # λ at each timestep, (LEVELS,), falling
    prediction: Literal["v", "epsilon"]

    def diffuse(self, x: Tensor, noise: Tensor, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        """z, and what the network should output for it: ε, or v = αε − σx (Salimans and Ho 2022)."""
        alpha, sigma = _alpha_sigma(self.log_snr[timesteps].view(-1, 1, 1, 1))
        return alpha * x + sigma * noise, noise if self.prediction == "epsilon" else alpha * noise - sigma * x

    def denoised(self, output: Tensor, z: Tensor, level: Level) -> Tensor:
        """The clean sample x̂ that the network's output implies."""
        if self.prediction == "epsilon":
            return (z - level.sigma * output) / level.alpha
        return level.alpha * z - level.sigma * output

    def level(self, timestep: int) -> Level:
        log_snr = self.log_snr[timestep]
        alpha, sigma = _alpha_sigma(log_snr)
        return Level(timestep, log_snr.item(), alpha.item(), sigma.item())

    @property
    def lowest_log_snr(self) -> float:
        return _LOWEST[self.prediction]

    def sampling_levels(self, steps: int, share: float = 1) -> list[Level]:
        """Evenly spaced, noisiest first. The last step goes from one spacing above zero to the clean sample.

        `share` takes only that much of the schedule, from its clean end, in that share of the steps.
        """
        steps = math.ceil(steps * share)
        count = max(int(share * int((self.log_snr >= self.lowest_log_snr).sum())), steps)
        return [self.level(count * step // steps - 1) for step in range(steps, 0, -1)]


def cosine_log_snr(shift: float) -> Tensor:
    """The cosine schedule, shifted as in Hoogeboom et al. 2023, in float64 on the CPU."""
    with torch.device("cpu"):
        cosine = DDPMScheduler(LEVELS, beta_schedule="squaredcos_cap_v2")
    table: Tensor = cosine.alphas_cumprod.double().logit() + shift
    return table


def betas(log_snr: Tensor) -> list[float]:
    """A falling λ in the form that diffusers' schedulers take."""
    signal = log_snr.sigmoid()
    return (1 - signal / torch.cat([signal.new_ones(1), signal[:-1]])).tolist()


def training_timesteps(uniform: Tensor, centre: float, spread: float) -> Tensor:
    """Numbers in [0, 1) to timesteps, with the schedule's λ scaled by `spread` and moved up by `centre`.

    (0, 1) is uniform. Most of what makes a picture look right is learned at middling to low noise.
    """
    ratio = (uniform * math.pi / 2).tan().abs() ** spread * math.exp(-centre / 2)
    return (ratio.atan() * (2 * LEVELS / math.pi)).long().clamp(max=LEVELS - 1)


def _alpha_sigma(log_snr: Tensor) -> tuple[Tensor, Tensor]:
    return log_snr.sigmoid().sqrt(), (-log_snr).sigmoid().sqrt()
