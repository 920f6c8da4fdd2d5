"""Scoring pictures by how far their descriptions lie from the dataset's. It needs no GAN. Higher is more suspect."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from anigen.data.imaging.tensors import to_tensor
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.rankings import Ranking
from anigen.metrics.descriptions import Described, Describer, Description
from anigen.metrics.outliers import REFERENCES, Deviations, Mahalanobis, TrimmedMahalanobis

# The parts of a description that are measured, each with its shrinkage. Damage shows in sharpness's faintest axes.
_MEASURED = {"early": 0.01, "middle": 0.01, "whole": 0.01, "subject": 0.01, "sharpness": 0.001}
_BLENDS, _BLEND_SHRINKAGE = 64, 0.3


def ranking(dataset: Dataset, describer: Describer) -> Ranking:
    """The score is a soft maximum over several measures, each in robust deviations from its median."""
    described, references = Described(dataset, describer), dataset.subset(REFERENCES, kept=True)
    known, others = described[references], np.setdiff1d(dataset.kept, references).tolist()
    distances = {name: TrimmedMahalanobis(getattr(known, name), shrinkage) for name, shrinkage in _MEASURED.items()}
    blended = _blending(dataset, describer, described, known)

    def measured(found: Description, own: Tensor) -> Tensor:
        logarithms = [(each(getattr(found, name), own) + 1e-9).log() for name, each in distances.items()]
        return torch.stack([*logarithms, blended(found)], 1)

    first = measured(known, torch.arange(len(references)))
    rest = (measured(found, torch.full((len(found.subject),), -1)) for found in described.in_parts(others))
    scores = Deviations(first)(torch.cat([first, *rest])).logsumexp(1)
    return Ranking.of([*references, *others], scores.tolist(), {"score": "pretrained"})


def _blending(
    dataset: Dataset, describer: Describer, described: Described, known: Description
) -> Callable[[Description], Tensor]:
    """How far a picture lies in the direction in which blending two of the dataset's moves their description.

    No distance finds a dissolve's frame: a mean of two pictures is more ordinary than either.
    """
    count = min(_BLENDS, len(described.samples) // 2)
    pictures = dataset.read(chosen := dataset.subset(2 * count, kept=True))[0]
    blends = describer.parts(describer(to_tensor((pictures[:count] >> 1) + (pictures[count:] >> 1))))
    space = Mahalanobis(known.middle, _BLEND_SHRINKAGE)
    direction = space.whitened(blends.middle).mean(0) - space.whitened(described[chosen].middle).mean(0)
    return lambda found: space.whitened(found.middle) @ direction


def joined(pretrained: Ranking, discriminator: Ranking) -> Ranking:
    """The discriminator's score becomes one more term of the soft maximum."""
    first, second = (
        torch.tensor(each.scores)[torch.tensor(each.samples).argsort()] for each in (pretrained, discriminator)
    )
    scores = first.logaddexp(Deviations(second)(second))
    return Ranking.of(sorted(pretrained.samples), scores.tolist(), discriminator.method | {"score": "joined"})
