"""The order in which a run sees its samples."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sampler:
    """Endless batches from one stream of samples, which is a fresh shuffle of the dataset for each epoch.

    The stream depends only on `size` and `seed`, so `start`, the count of images already seen, is all that
    resuming needs. Each rank takes an equal slice of every global batch, however the samples are sharded.
    """

    size: int
    batch: int
    seed: int
    start: int = 0
    rank: int = 0
    ranks: int = 1

    def __iter__(self) -> Iterator[list[int]]:
        stream, share = self._stream(), self.batch // self.ranks
        while True:
            yield list(itertools.islice(stream, self.batch))[self.rank * share :][:share]

    def places(self) -> Iterator[list[float]]:
        """For each batch, where to crop each picture. They too follow from the seed and the images seen."""
        for seen in itertools.count(self.start, self.batch):
            yield (
                np.random.default_rng([self.seed, seen, 1])
                .random((self.ranks, self.batch // self.ranks))[self.rank]
                .tolist()
            )

    def _stream(self) -> Iterator[int]:
        first_epoch, skip = divmod(self.start, self.size)
        for epoch in itertools.count(first_epoch):
            order = np.arange(self.size, dtype=np.uint32)
            np.random.default_rng([self.seed, epoch]).shuffle(order)
            yield from map(int, order[skip:])
            skip = 0
