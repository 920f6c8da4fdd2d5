"""Joining models to metrics, for `anigen evaluate` and for a run's snapshots."""

from collections.abc import Iterator, Mapping

import torch
from pydantic import JsonValue
from torch import Tensor

from anigen.data.loading.dataset import Dataset
from anigen.metrics.evaluation import CopyWatch, Evaluator, Report, memorises
from anigen.models.pictures import PictureModel
from anigen.pretrained.features import Extractor
from anigen.runtime import devices
from anigen.runtime.errors import UserError
from anigen.runtime.settings import Values

_REFERENCES, _BRIEF_REFERENCES = 10_000, 2048
_BRIEF_LEAST = 16  # pictures


def score(model: PictureModel, evaluator: Evaluator, count: int, options: Mapping[str, object]) -> Report:
    """Score the seeds from 0, unguided unless `options` say otherwise."""
    batches, sampling = _samples(model, evaluator, count, options)
    report = evaluator(batches, count, model.prompted)
    report.scores["method"]["sampling"] = sampling
    return report


def _samples(
    model: PictureModel, evaluator: Evaluator, count: int, options: Mapping[str, object]
) -> tuple[Iterator[Tensor], dict[str, JsonValue]]:
    options = {**model.unguided, **model.many_at_once(), **options}
    sampling = model.parse_options(options).model_dump(mode="json", exclude={"batch"})
    return model.generate(range(count), evaluator.prompts(count), options), sampling


class SnapshotScorer:
    """Watches a run's previews for copies, or scores samples. `brief` takes fewer references, and no adherence."""

    def __init__(self, dataset: Dataset, extractor: str, device: torch.device, brief: bool = False) -> None:
        self._dataset, self._extractor, self._device, self._brief = dataset, extractor, device, brief
        self._watch = CopyWatch(dataset, device)
        self._evaluator: Evaluator | None = None

    def watch(self, previews: Tensor) -> Values:
        scores = self._watch(previews)
        return {**scores, "memorising": memorises(scores["copies"])}

    def load(self) -> Evaluator:
        if self._brief and len(self._dataset.own) < _BRIEF_LEAST:
            raise UserError(f"An FD against fewer than {_BRIEF_LEAST} pictures would mean little.")
        if not self._evaluator:
            extractor = Extractor(self._extractor, self._device, "evaluate.extractor")
            references = _BRIEF_REFERENCES if self._brief else _REFERENCES
            self._evaluator = Evaluator(self._dataset, extractor, references, self._watch)
        return self._evaluator

    def prepare(self, count: int) -> None:
        """Do what only the first score of that count needs."""
        with devices.untuned():
            self.load().baseline(count)

    def __call__(self, model: PictureModel, count: int) -> Values:
        with devices.untuned():
            batches, sampling = _samples(model, evaluator := self.load(), count, {})
            scores = evaluator.scores(batches, count, model.prompted and not self._brief)
        scores["method"]["sampling"] = sampling
        return {**scores, "memorising": memorises(scores["copies"], scores["copies_real"])}
