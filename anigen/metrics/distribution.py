"""Distances between two sets of features, each (N, D)."""

import math
import statistics

import torch
from torch import Tensor

_ROWS = 1024  # of a pairwise matrix at a time
_SHUFFLED = 2048  # rows in all: a small pool is split many times


def frechet_distance(real: Tensor, fake: Tensor) -> float:
    """Between Gaussians fitted to the two sets (Heusel et al. 2017). It rises as the sets get smaller."""
    real, fake = real.double(), fake.double()
    real_cov, fake_cov = real.T.cov(), fake.T.cov()
    values, vectors = torch.linalg.eigh(real_cov)
    root = vectors * values.clamp(min=0).sqrt()
    cross = torch.linalg.eigvalsh(root.T @ fake_cov @ root).clamp(min=0).sqrt().sum()
    return float((real.mean(0) - fake.mean(0)).square().sum() + real_cov.trace() + fake_cov.trace() - 2 * cross)


def frechet_noise(real: Tensor, fake: Tensor) -> float:
    """Roughly FD's standard error over draws of `fake`, from how much each of its rows adds to the distance."""
    shift = (fake.mean(0) - real.mean(0)).double()
    real, fake = (each.double() - each.double().mean(0) for each in (real, fake))
    # FD's cross term is twice the sum of these singular values, which the rows of `left` share out among the samples.
    left, values, _ = torch.linalg.svd(fake @ torch.linalg.qr(real, mode="r").R.T, full_matrices=False)
    cross = left.square() @ values * math.sqrt((len(fake) - 1) / (len(real) - 1))
    return float((2 * fake @ shift + fake.square().sum(1) - cross).std() / math.sqrt(len(fake)))


def frechet_floor(pool: Tensor, references: int, samples: int) -> float:
    """An estimate of the FD between two sets of those sizes, from a pool of real pictures too small to fill both.

    FD between like sets falls as a power of 1 / (1/m + 1/n). That power is measured between the pool's halves and
    between its quarters, and followed for a factor of at most four.
    """
    generator = torch.Generator().manual_seed(0)
    orders = [torch.randperm(len(pool), generator=generator) for _ in range(max(2, _SHUFFLED // len(pool)))]

    def between(size: int) -> float:
        return statistics.mean(_frechet_of_few(pool[order[:size]], pool[order[-size:]]) for order in orders)

    half, quarter = len(pool) // 2, len(pool) // 4
    near, far = between(half), between(quarter)
    power = min(1, math.log(far / near, half / quarter)) if far > near > 0 else 0
    return float(near * (half / 2 * (1 / references + 1 / samples)) ** power)


def _frechet_of_few(first: Tensor, second: Tensor) -> float:
    """The same distance, within the span of the rows, which is quicker where they are fewer than the features."""
    both = torch.cat([first, second]).double()
    if len(both) < both.shape[1]:
        both = torch.linalg.qr(both.T, mode="r").R.T
    return frechet_distance(both[: len(first)], both[len(first) :])


def kernel_distance(real: Tensor, fake: Tensor) -> float:
    """KID: the unbiased squared MMD under the kernel (x·y/D + 1)³ (Bińkowski et al. 2018)."""
    real, fake = real.double(), fake.double()

    def kernel(products: Tensor) -> Tensor:
        return (products / real.shape[1] + 1) ** 3

    def total(a: Tensor, b: Tensor) -> float:
        return sum(float(kernel(rows @ b.T).sum()) for rows in a.split(_ROWS))

    def within(a: Tensor) -> float:
        return (total(a, a) - float(kernel(a.square().sum(1)).sum())) / (len(a) * (len(a) - 1))

    return within(real) + within(fake) - 2 * total(real, fake) / (len(real) * len(fake))


def precision_recall(real: Tensor, fake: Tensor, k: int = 3) -> tuple[float, float]:
    """The share of each set that lies within the other's k-neighbour balls (Kynkäänniemi et al. 2019)."""

    def share_inside(points: Tensor, centres: Tensor) -> float:
        rank = min(k + 1, len(centres))  # a centre's nearest neighbour is itself
        radii = torch.cat([torch.cdist(rows, centres).kthvalue(rank).values for rows in centres.split(_ROWS)])
        inside = torch.cat([(torch.cdist(rows, centres) <= radii).any(1) for rows in points.split(_ROWS)])
        return float(inside.float().mean())

    return share_inside(fake, real), share_inside(real, fake)
