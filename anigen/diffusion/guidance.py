"""Guidance: extrapolating from a worse prediction of the clean sample, through a better one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from anigen.diffusion.process import Level
from anigen.diffusion.sampling import Denoise

Together = Callable[[Tensor, Level], Sequence[Tensor]]  # the better x̂ and then the worse ones, from z at a level


def guided(plain: Denoise, together: Together, weights: Sequence[float], interval: tuple[float, float]) -> Denoise:
    """x̂ = better + Σ (weight − 1)(better − worse) where σ/α is in the interval (Kynkäänniemi et al. 2024).

    Elsewhere it is `plain`.
    """

    def denoise(z: Tensor, level: Level) -> Tensor:
        if not interval[0] <= level.sigma / level.alpha <= interval[1]:
            return plain(z, level)
        better, *worse = together(z, level)
        x = worse[0].lerp(better, weights[0])
        for other, weight in zip(worse[1:], weights[1:], strict=True):
            x = x.add(better - other, alpha=weight - 1)
        return x

    return denoise


def classifier_free(both: Denoise) -> Together:
    """Ho and Salimans 2022, in one pass. `both` takes a doubled batch: with the prompts, then with the negative one."""
    return lambda z, level: both(torch.cat([z, z]), level).chunk(2)


def alone(plain: Denoise) -> Together:
    return lambda z, level: [plain(z, level)]


def with_guide(others: Together, guide: Denoise) -> Together:
    """Autoguidance (Karras et al. 2024): the worse prediction is a less trained network's, for the same prompt."""
    return lambda z, level: [*others(z, level), guide(z, level)]


def moved(others: Together, better: Denoise) -> Together:
    """The same differences, around another prediction."""

    def together(z: Tensor, level: Level) -> list[Tensor]:
        x, (first, *rest) = better(z, level), others(z, level)
        return [x, *(x + each - first for each in rest)]

    return together


def by_row(chosen: Tensor, there: Denoise, elsewhere: Denoise) -> Denoise:
    return lambda z, level: there(z, level).where(chosen.view(-1, 1, 1, 1), elsewhere(z, level))


def with_difference(others: Together, better: Denoise, worse: Denoise) -> Together:
    """Adds a prediction that lies as far behind the first of `others` as `worse` lies behind `better`."""

    def together(z: Tensor, level: Level) -> list[Tensor]:
        found = others(z, level)
        return [*found, found[0] + worse(z, level) - better(z, level)]

    return together
