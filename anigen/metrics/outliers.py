"""How far a feature vector lies from a fixed set of references, at a constant cost for each.

The distances take `own`, each row's place among the references or -1, and leave a row out of its own references.
"""

import torch
from torch import Tensor

REFERENCES = 8192  # of a dataset's samples, at most
_NEIGHBOUR = 5
_SHRINKAGE = 0.01
_TRIMMED = 0.1


class Distance:
    def __init__(self, references: Tensor) -> None:
        references = references.double()
        self._mean, spread = references.mean(0), references.std(0, correction=0)
        self._spread = spread + 1e-3 * spread.mean() + 1e-12
        self.references = self.standardise(references)

    def __call__(self, x: Tensor, own: Tensor) -> Tensor:
        raise NotImplementedError

    def standardise(self, x: Tensor) -> Tensor:
        return (x.double() - self._mean) / self._spread


class NeighbourDistance(Distance):
    """To the fifth nearest reference, so that a few similar outliers still score high (DeVries et al. 2020)."""

    def __call__(self, x: Tensor, own: Tensor) -> Tensor:
        distances = torch.cdist(self.standardise(x), self.references)
        distances.masked_fill_(own[:, None] == torch.arange(len(self.references), device=x.device), torch.inf)
        return distances.topk(min(_NEIGHBOUR, len(self.references) - 1), largest=False).values[:, -1]


class Mahalanobis(Distance):
    def __init__(self, references: Tensor, shrinkage: float = _SHRINKAGE) -> None:
        super().__init__(references)
        variances, axes = torch.linalg.eigh(self.references.T @ self.references / len(references))
        self._whiten: Tensor = axes * (variances.clamp(min=0) + shrinkage).rsqrt()

    def __call__(self, x: Tensor, own: Tensor) -> Tensor:
        squared = self.whitened(x).square().sum(1)
        return torch.where(own >= 0, self.left_out(squared), squared).sqrt()

    def whitened(self, x: Tensor) -> Tensor:
        return self.standardise(x) @ self._whiten

    def left_out(self, squared: Tensor) -> Tensor:
        """Sherman–Morrison takes a reference's own share back out of the covariance."""
        return squared / (1 - squared / len(self.references)).clamp(min=1e-6)


class TrimmedMahalanobis(Mahalanobis):
    """Fitted again without the furthest tenth, so that outliers of one kind do not excuse each other."""

    def __init__(self, references: Tensor, shrinkage: float = _SHRINKAGE) -> None:
        every = torch.arange(len(references))
        distances = Mahalanobis(references, shrinkage)(references, every)
        self._fitted = distances <= distances.quantile(1 - _TRIMMED, interpolation="higher")
        super().__init__(references[self._fitted], shrinkage)

    def __call__(self, x: Tensor, own: Tensor) -> Tensor:
        return super().__call__(x, torch.where(self._fitted[own], own, -1))

    def left_out(self, squared: Tensor) -> Tensor:
        """Out of the mean too. Where references are fewer than their dimensions, the mean alone gives one away."""
        more = len(self.references) / (len(self.references) - 1)
        return more * super().left_out(more * squared)


class Deviations:
    """How far each column of values lies above the references' median, in robust standard deviations."""

    def __init__(self, references: Tensor) -> None:
        self._middle = references.median(0).values
        self._spread = 1.4826 * (references - self._middle).abs().median(0).values + 1e-9

    def __call__(self, values: Tensor) -> Tensor:
        return (values - self._middle) / self._spread
