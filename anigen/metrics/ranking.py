"""Scoring pictures with a model's discriminator. Higher is more suspect.

Everything that a score compares with comes from a fixed choice of the dataset's pictures, so a picture's score does not
depend on its batch, and the cost is linear.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from anigen.data.imaging.tensors import to_tensor
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.rankings import Ranking
from anigen.metrics.outliers import REFERENCES, Deviations, Mahalanobis, NeighbourDistance
from anigen.models.base import Model
from anigen.models.capabilities import Discriminates, DiscriminatorOutput, require
from anigen.pretrained.names import Score
from anigen.runtime.errors import UserError
from anigen.runtime.progress import progress_bar

_CALIBRATION = 256
LEAST_RANKED = 8  # pictures, below which none can be called unusual
_ROWS = 512  # of distances at a time


def check_enough(dataset: Dataset) -> None:
    if len(dataset.kept) < LEAST_RANKED:
        raise UserError(f"{dataset.name} has {len(dataset.kept)} pictures, and ranking needs at least {LEAST_RANKED}.")


class Scorer:
    def __init__(self, model: Model, dataset: Dataset, score: Score, batch: int | None = None) -> None:
        """It compares with the samples that `dataset` keeps."""
        check_enough(dataset)
        self._model, self._dataset, self._score = model, dataset, score
        self._batch = batch or model.max_batch
        self._discriminate = require(model, Discriminates).discriminator_features(
            to_tensor(dataset.read(dataset.subset(_CALIBRATION, kept=True))[0])
        )
        self._references = chosen = dataset.subset(REFERENCES, kept=True)
        known = _joined(self._read(chosen, "Reading references"))
        self._distances = [NeighbourDistance(known.hidden), *map(Mahalanobis, known.textures.unbind(1))]
        self._known = self._measures(known, torch.arange(len(chosen), device=known.logits.device))
        self._deviations = Deviations(self._known)

    def ranking(self) -> Ranking:
        others = np.setdiff1d(self._dataset.kept, self._references).tolist()
        scores = torch.cat([self._combined(self._known), *map(self._scores, self._read(others, "Ranking"))]).cpu()
        if not scores.isfinite().all():
            raise UserError("The discriminator's outputs are not finite. Use an earlier snapshot, with checkpoint=.")
        return Ranking.of([*self._references, *others], scores.tolist(), {"score": self._score})

    def __call__(self, pictures: Tensor, tags: Sequence[Sequence[str]]) -> Tensor:
        """Scores for uint8 pictures (B, 3, H, W) from outside the dataset."""
        return self._scores(self._features(pictures, tags)).cpu()

    def _scores(self, output: DiscriminatorOutput) -> Tensor:
        """Of pictures that are not among the references."""
        return self._combined(self._measures(output, torch.full_like(output.logits, -1)))

    def _read(self, samples: Sequence[int], label: str) -> Iterator[DiscriminatorOutput]:
        with progress_bar(label, len(samples), " pictures") as bar:
            for pictures, read in self._dataset.scan(samples):
                tags = [self._dataset.index.tags(i) for i in read]
                yield self._features(to_tensor(pictures), tags)
                bar.update(len(read))

    def _features(self, pictures: Tensor, tags: Sequence[Sequence[str]]) -> DiscriminatorOutput:
        rows = torch.from_numpy(self._model.vocabulary.encode(tags))
        parts = zip(pictures.split(self._batch), rows.split(self._batch), strict=True)
        found = _joined(self._discriminate(*(each.to(self._model.device) for each in part)) for part in parts)
        return DiscriminatorOutput(*(each.cpu() if each.is_mps else each for each in found))  # which has no float64

    def _measures(self, output: DiscriminatorOutput, own: Tensor) -> Tensor:
        """(B, 2 + levels): the logit negated, then the logarithm of each distance."""
        columns = [-output.logits.double()]
        for distance, x in zip(self._distances, [output.hidden, *output.textures.unbind(1)], strict=True):
            columns.append((torch.cat(list(map(distance, x.split(_ROWS), own.split(_ROWS)))) + 1e-9).log())
        return torch.stack(columns, 1)

    def _combined(self, measures: Tensor) -> Tensor:
        """Each measure detects different kinds of outliers, so the combined score is their maximum."""
        deviations = self._deviations(measures)
        return {
            "combined": deviations.amax(1),
            "neighbours": measures[:, 1].exp(),
            "mahalanobis": deviations[:, 2:].amax(1),
            "low_logit": measures[:, 0],
            "high_logit": -measures[:, 0],
            "both_logits": deviations[:, 0].abs(),
        }[self._score]


def _joined(outputs: Iterable[DiscriminatorOutput]) -> DiscriminatorOutput:
    return DiscriminatorOutput(*(torch.cat(parts) for parts in zip(*outputs, strict=True)))
