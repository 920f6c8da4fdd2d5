"""How near pictures lie to the training set, which shows whether a model copies it."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_SIDE = 32
_NEIGHBOURS = 8  # a copy is far nearer its first neighbour than this one, even if the dataset has a few duplicates
_COPY_RATIO = 0.5
MEMORISING = 0.05  # the share of copies from which a model is said to memorise
_MOST_EXCUSED = 0.1  # a further share, in a dataset that has as many duplicates


@dataclass(frozen=True)
class Neighbours:
    distances: Tensor  # (N, up to _NEIGHBOURS), rising: RMS difference of thumbnails in [0, 1]
    samples: Tensor  # which training samples those are

    def __getitem__(self, rows: slice) -> "Neighbours":
        return Neighbours(self.distances[rows], self.samples[rows])

    @property
    def median(self) -> float:
        return float(self.distances[:, 0].median())

    @property
    def copies(self) -> float:
        """The share far nearer one training picture than the rest. A blur, equally near many, is not counted."""
        return float((self.distances[:, 0] < _COPY_RATIO * self.distances[:, -1]).float().mean())


def is_memorising(copies: float, among_reals: float) -> bool:
    return copies >= MEMORISING + min(among_reals, _MOST_EXCUSED)


def thumbnails(pictures: Tensor) -> Tensor:
    """uint8 (B, 3, H, W) to uint8 (B, 3, _SIDE, _SIDE)."""
    return F.adaptive_avg_pool2d(pictures.float(), _SIDE).round().to(torch.uint8)


def find_neighbours(
    queries: Tensor, gallery: Iterable[tuple[Tensor, list[int]]], exclude: Tensor | None = None
) -> Neighbours:
    """Search chunks of (thumbnails, their samples), mirrored too. Query i may not match sample `exclude[i]`."""
    both = torch.stack([queries, queries.flip(3)]).flatten(2) / 255 - 0.5
    distances = both.new_empty(len(queries), 0)
    samples = distances.long()
    for chunk, numbers in gallery:
        new = torch.cdist(both, chunk.to(queries.device).flatten(1)[None] / 255 - 0.5).amin(0) / both.shape[2] ** 0.5
        ids = torch.tensor(numbers, device=queries.device).expand(len(queries), -1)
        if exclude is not None:
            new = new.masked_fill(ids == exclude.to(ids.device)[:, None], torch.inf)
        distances, samples = torch.cat([distances, new], 1), torch.cat([samples, ids], 1)
        distances, kept = distances.topk(min(_NEIGHBOURS, distances.shape[1]), largest=False)
        samples = samples.gather(1, kept)
    return Neighbours(distances.cpu(), samples.cpu())
