"""Ranking a dataset by likeness to a few examples.

Descriptions are whitened by the dataset, so that what all its pictures vary in counts for little, and compared with the
examples' mean: linear discriminant analysis with the dataset for a background (Hariharan et al. 2012). The matches then
join the examples, again and again, which is how five pictures come to cover a character's other poses.
"""

import logging

import torch
import torch.nn.functional as F
from torch import Tensor

from anigen.data.loading.dataset import Dataset
from anigen.data.loading.rankings import Ranking
from anigen.metrics.descriptions import Described, Describer, Description
from anigen.metrics.outliers import REFERENCES

log = logging.getLogger(__name__)

_SHRINKAGE, _PRIOR = 0.02, 6  # of a total variance of 1; or as much as that many samples bring, if that is more
_LINE = 0.6  # where matches begin, from the other samples' median score, 0, to the examples' mean, 1
_ROUNDS = 10
_UNWANTED = 0.05  # the weight of each unwanted example, where the dataset's is 1
_DISTINCT = 0.5  # standard deviations by which the examples should stand out, at least
_COPY = 0.95  # the cosine from which a sample is taken for an example itself


def ranking(dataset: Dataset, describer: Describer, wanted: Tensor, unwanted: Tensor) -> tuple[Ranking, int]:
    """The most alike first, and how many are matches. The examples are uint8 pictures (B, 3, H, W)."""
    described = Described(dataset, describer)
    known = described[dataset.subset(REFERENCES, kept=True)]
    means = [part.mean(0) for part in _compared(known)]

    def vectors(found: Description) -> Tensor:
        parts = (F.normalize(part - mean) for part, mean in zip(_compared(found), means, strict=True))
        return F.normalize(torch.cat(list(parts), 1))

    examples = vectors(describer.parts(describer(torch.cat([wanted, unwanted]))))
    samples = torch.cat(list(map(vectors, described.in_parts(described.samples))))
    scores = likeness(samples, examples[: len(wanted)], examples[len(wanted) :])
    return Ranking.of(described.samples, scores.tolist(), {"score": "likeness"}), int((scores > _LINE).sum())


def _compared(found: Description) -> list[Tensor]:
    return [found.middle, found.last, found.colours]


def likeness(samples: Tensor, wanted: Tensor, unwanted: Tensor) -> Tensor:
    """Of unit vectors (N, D). A typical sample scores 0, and a typical example 1.

    Samples that are examples themselves go to the ends and take no part, since they would count twice.
    """
    given, refused = ((samples @ examples.T - _COPY).clamp(min=0).sum(1) for examples in (wanted, unwanted))
    scores, others = torch.zeros(len(samples)), given + refused == 0
    if others.sum() > 1:
        scores[others] = _grown(*_whitened(samples[others], wanted, unwanted))
    ends = torch.where(given > refused, scores.max().clamp(min=1) + given, scores.min() - refused)
    return torch.where(others, scores, ends)


def _whitened(samples: Tensor, wanted: Tensor, unwanted: Tensor) -> tuple[Tensor, Tensor]:
    mean = samples.mean(0)
    samples, wanted, unwanted = samples - mean, wanted - mean, unwanted - mean
    variances, axes = torch.linalg.eigh(samples.T @ samples / len(samples) + _UNWANTED * unwanted.T @ unwanted)
    whiten = axes * (variances.clamp(min=0) + max(_SHRINKAGE, _PRIOR / len(samples))).rsqrt()
    return samples @ whiten, wanted @ whiten


def _grown(samples: Tensor, wanted: Tensor) -> Tensor:
    """Each picture is compared with the mean of the examples and matches other than itself."""
    own, matches = samples.square().sum(1), torch.zeros(len(samples))
    for done in range(_ROUNDS if len(wanted) > 1 else 1):  # from one picture, matches drift to its hair colour
        total, count = wanted.sum(0) + matches @ samples, len(wanted) + matches.sum()
        scores = (samples @ total - matches * own) / (count - matches)
        # A lone example has no other to be compared with, so the nearest sample shows how alike its kind are.
        high = ((total - wanted) * wanted).sum(1).mean() / (count - 1) if count > 1 else scores.max()
        low, least = scores[matches == 0].median(), _DISTINCT * scores.std() + 1e-9
        if not done and high - low < least:
            log.warning(
                "The examples are hardly more like each other than like the dataset, so the matches are unsure. "
                "If most of it is of their kind, search for the others instead. If not, give more examples."
            )
        scores = (scores - low) / (high - low).maximum(least)
        matches = (scores > _LINE).float()
    return scores
