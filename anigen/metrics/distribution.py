"""Distances between two sets of features, each (N, D)."""

import torch
from torch import Tensor

_ROWS = 1024  # of a pairwise matrix at a time


def frechet_distance(real: Tensor, fake: Tensor) -> float:
    """Between Gaussians fitted to the two sets (Heusel et al. 2017). It rises as the sets get smaller."""
    real, fake = real.double(), fake.double()
    real_cov, fake_cov = real.T.cov(), fake.T.cov()
    values, vectors = torch.linalg.eigh(real_cov)
    root = vectors * values.clamp(min=0).sqrt()
    cross = torch.linalg.eigvalsh(root.T @ fake_cov @ root).clamp(min=0).sqrt().sum()
    return float((real.mean(0) - fake.mean(0)).square().sum() + real_cov.trace() + fake_cov.trace() - 2 * cross)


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
