"""Scoring generated pictures against a dataset."""

import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from pydantic import JsonValue
from torch import Tensor

from anigen.data.imaging.grids import grid
from anigen.data.imaging.tensors import to_array, to_tensor
from anigen.data.loading.dataset import Dataset, fixed_choice
from anigen.data.loading.sampler import Sampler
from anigen.metrics import distribution
from anigen.metrics.adherence import Probe, colours
from anigen.metrics.neighbours import Neighbours, find_neighbours, is_memorising, thumbnails
from anigen.pretrained.features import Extractor
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import atomic, digest
from anigen.runtime.progress import progress_bar

log = logging.getLogger(__name__)

_WATCHED = 20_000  # training pictures that previews are compared with
_PAIRS = 32
_LEAST_POOL = 8  # real pictures, from which their FD can be estimated


class Method(TypedDict):
    """How scores were taken. They are comparable only where this is equal."""

    extractor: str
    samples: int
    references: int
    dataset: str  # a digest of its contents
    resolution: list[int]
    held_out: NotRequired[bool]  # the references were not trained on
    sampling: NotRequired[dict[str, JsonValue]]


class Scores(TypedDict):
    """As reports and exports store them. Each `_real` is the same measure, taken of real pictures."""

    fd: float
    fd_real: NotRequired[float]  # at the same counts: what a perfect model would score
    fd_real_estimated: NotRequired[bool]  # the dataset has too few pictures for both sets
    fd_noise: float  # the standard error of `fd`
    kid: float
    precision: float
    recall: float
    nearest: float  # the median distance to the nearest training picture
    nearest_real: float
    copies: float  # the share of near copies of training pictures
    copies_real: float
    adherence: NotRequired[float]  # the share of a prompt's tags that show
    adherence_real: NotRequired[float]
    method: Method


class CopyScores(TypedDict):
    nearest: float
    copies: float


@dataclass(frozen=True)
class Report:
    scores: Scores
    closest: Image.Image  # pairs, nearest first: a sample, then its nearest training picture


class Evaluator:
    """Compares with `references` real pictures, whose features are cached on disk."""

    def __init__(
        self, dataset: Dataset, extractor: Extractor, references: int = 10_000, watch: "CopyWatch | None" = None
    ) -> None:
        """A run gives its `watch`. The references are then its held-out pictures, or else its main dataset's."""
        pool, held_out = np.array(dataset.own if watch else range(len(dataset))), dataset.held_out
        self._held_out = bool(watch) and len(held_out := held_out[held_out < len(pool)]) > 1
        self._references = fixed_choice(held_out if self._held_out else pool, references)
        if len(self._references) < 2:
            raise UserError(f"The dataset {dataset.name} has one picture, and evaluating needs several.")
        self._others = np.setdiff1d(pool, held_out if self._held_out else self._references)
        self._dataset, self._extractor, self._watch = dataset, extractor, watch
        self._baselines: dict[int, dict[str, float]] = {}

    def prompts(self, count: int) -> list[list[str]]:
        """Tags distributed like the real pictures'."""
        chosen = next(iter(Sampler(len(self._references), count, seed=0)))
        return [self._dataset.index.tags(self._references[i]) for i in chosen]

    def __call__(self, batches: Iterable[Tensor], count: int, prompted: bool = False) -> Report:
        """`scores`, with a sheet."""
        kept = [batch.cpu() for batch in _shown(batches, "Sampling", count)]
        scores, found = self._scored(kept, count, prompted)
        order = found.distances[:, 0].argsort()[:_PAIRS]
        matches, _ = self._dataset.read(found.samples[order, 0].tolist())
        pairs = zip(to_array(torch.cat(kept)[order]), matches, strict=True)
        return Report(scores, grid([Image.fromarray(picture) for pair in pairs for picture in pair], columns=8))

    def scores(self, batches: Iterable[Tensor], count: int, prompted: bool = False) -> Scores:
        """Of `count` uint8 pictures, in batches (B, 3, H, W). If `prompted`, they were drawn from `prompts`."""
        return self._scored(batches, count, prompted)[0]

    def baseline(self, count: int) -> dict[str, float]:
        """What `count` real pictures score. Each is kept from matching itself."""
        if count not in self._baselines:
            dataset, device = self._dataset, self._extractor.device
            parts = self._watch.gallery if self._watch else list(_thumbnails(dataset, dataset.subset(count), device))
            small, samples = (
                torch.cat([part for part, _ in parts]),
                torch.tensor([i for _, read in parts for i in read]),
            )
            probes = fixed_choice(range(len(samples)), count)
            found = self._neighbours(small[probes], samples[probes])
            self._baselines[count] = {**self._floor(count), "nearest_real": found.median, "copies_real": found.copies}
        return self._baselines[count]

    def _floor(self, count: int) -> dict[str, float]:
        real = self._real_features
        others = self._features(fixed_choice(self._others, count)) if len(self._others) else real[:0]
        if len(others) == count:
            return {"fd_real": distribution.frechet_distance(real, others)}
        if len(pool := torch.cat([real, others])) < _LEAST_POOL:
            return {}
        return {"fd_real": distribution.frechet_floor(pool, len(real), count), "fd_real_estimated": True}

    def _scored(self, batches: Iterable[Tensor], count: int, prompted: bool) -> tuple[Scores, Neighbours]:
        real, probed = self._real_features, prompted and self._probe.real is not None
        features, small, coloured = [], [], []
        for batch in _shown(batches, "Scoring", count):
            features.append(self._extractor([batch]))
            small.append(_small(batch, self._extractor.device))
            coloured += [colours(batch)] if probed else []
        fake, found = torch.cat(features), self._neighbours(torch.cat(small))
        precision, recall = distribution.precision_recall(real, fake)
        baseline = self.baseline(count)
        scores = {
            "fd": distribution.frechet_distance(real, fake),
            **{name: value for name, value in baseline.items() if name.startswith("fd")},
            "fd_noise": distribution.frechet_noise(real, fake),
            "kid": distribution.kernel_distance(real, fake),
            "precision": precision,
            "recall": recall,
            "nearest": found.median,
            "copies": found.copies,
            **baseline,
        }
        if probed and (shown := self._probe([fake, torch.cat(coloured)], self.prompts(count))) is not None:
            scores |= {"adherence": shown, "adherence_real": cast(float, self._probe.real)}
        name = self._extractor.name
        method: Method = {
            "extractor": Path(name).name if Path(name).exists() else name,
            "samples": count,
            "references": len(real),
            "dataset": self._dataset.contents,
            "resolution": list(self._dataset.resolution),
        }
        if self._held_out:
            method["held_out"] = True
        rounded = {name: value is True or round(value, 4) for name, value in scores.items()}
        return cast(Scores, {**rounded, "method": method}), found

    def _neighbours(self, small: Tensor, exclude: Tensor | None = None) -> Neighbours:
        dataset, device = self._dataset, self._extractor.device
        gallery = self._watch.gallery if self._watch else _thumbnails(dataset, range(len(dataset)), device)
        return find_neighbours(small.to(device), gallery, exclude)

    @functools.cached_property
    def _probe(self) -> Probe:
        parts = [(colours(chunk), read) for chunk, read in _pictures(self._dataset, self._references)]
        tags = [self._dataset.index.tags(i) for _, read in parts for i in read]
        return Probe([self._real_features, torch.cat([part for part, _ in parts])], tags)

    @functools.cached_property
    def _real_features(self) -> Tensor:
        return self._features(self._references)

    def _features(self, samples: list[int]) -> Tensor:
        dataset, extractor = self._dataset, self._extractor
        key = digest([dataset.stored_contents, dataset.resolution, samples, extractor.name, extractor.checksum])
        with cache.entry("features", key) as folder:
            if not (path := folder / "features.safetensors").exists():
                chunks = (chunk for chunk, _ in _pictures(dataset, samples))
                features = extractor(_shown(chunks, "Reading real pictures", len(samples)))
                with atomic(path) as file:
                    file.write(safetensors.torch.save({"features": features}))
        return safetensors.torch.load(path.read_bytes())["features"]


class CopyWatch:
    """Checks a run's previews for copies of training pictures. It needs no download, so every run has it."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self._dataset, self._device = dataset, device

    @functools.cached_property
    def gallery(self) -> list[tuple[Tensor, list[int]]]:
        seen = np.setdiff1d(np.arange(len(self._dataset)), self._dataset.held_out)
        return list(_thumbnails(self._dataset, fixed_choice(seen, _WATCHED), self._device))

    def __call__(self, pictures: Tensor) -> CopyScores:
        found = find_neighbours(_small(pictures, self._device), self.gallery)
        return {"nearest": round(found.median, 4), "copies": round(found.copies, 4)}


def memorises(copies: float, among_reals: float = 0) -> bool:
    """Whether that share of copies is too high, given the real pictures' own. If so, it logs a warning."""
    if found := is_memorising(copies, among_reals):
        log.warning(
            f"The model is memorising: {copies:.0%} of its samples are near copies of training pictures. "
            "Use an earlier snapshot (checkpoint=), or train on more pictures."
        )
    return found


def _pictures(dataset: Dataset, samples: Sequence[int]) -> Iterator[tuple[Tensor, list[int]]]:
    return ((to_tensor(chunk), read) for chunk, read in dataset.scan(samples))


def _thumbnails(dataset: Dataset, samples: Sequence[int], device: torch.device) -> Iterator[tuple[Tensor, list[int]]]:
    return ((_small(chunk, device), read) for chunk, read in _pictures(dataset, samples))


def _small(pictures: Tensor, device: torch.device) -> Tensor:
    """Thumbnails, on the CPU. MPS cannot pool to a size that does not divide the pictures'."""
    return thumbnails(pictures.to(device if device.type == "cuda" else "cpu")).cpu()


def _shown(batches: Iterable[Tensor], label: str, total: int) -> Iterator[Tensor]:
    with progress_bar(label, total, " pictures") as bar:
        for batch in batches:
            yield batch
            bar.update(len(batch))
