"""Ranking a dataset by pretrained features, a discriminator, or both."""

import logging
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from anigen.api import loading
from anigen.data.ingest.settings import Location
from anigen.data.loading import rankings
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.opening import open_dataset
from anigen.data.loading.rankings import Ranking
from anigen.data.store import exclusions, ownership
from anigen.data.store.shards import Manifest
from anigen.pretrained.names import DINOV2, Score
from anigen.runtime.errors import UserError
from anigen.runtime.files import check_ours, locked, user_path
from anigen.runtime.isolation import isolated
from anigen.runtime.settings import AnyPath, UserPath, reduced, takes
from data_prep.pruning import review
from data_prep.pruning.settings import MEMORY_ADVICE, UsesFeatures

if TYPE_CHECKING:
    from anigen.models.base import Model

log = logging.getLogger(__name__)


class Rank(UsesFeatures):
    data: Location | None = Field(None, min_length=1)
    """The dataset; with run=, by default what the run trained on."""
    run: UserPath | None = None
    """A StyleGAN's run or import, whose discriminator then has a say too."""
    checkpoint: str | None = None
    """A snapshot of the run: best, last, or its kimg; by default its export."""
    pretrained: bool = True
    """With run=, false ranks by the discriminator alone, which is faster and downloads nothing."""
    score: Score = "combined"
    """Or one of the discriminator's alone: neighbours, mahalanobis, low_logit, high_logit or both_logits."""
    out: UserPath | None = None
    """A folder for the ranking and its page; by default the dataset's."""

    @model_validator(mode="after")
    def _check_run(self) -> Self:
        if not self.run and not self.data:
            raise ValueError("data= is required: name the dataset to rank")
        if not self.run and (self.checkpoint or not self.pretrained or self.score != "combined"):
            raise ValueError("checkpoint=, score= and pretrained=false need a discriminator. Name a GAN with run=")
        return self


@dataclass(frozen=True)
class RankResult:
    data: str
    """The dataset that was ranked."""
    table: Path
    """ranking.csv."""
    page: Path
    """review.html."""
    ranked: list[rankings.Row] = field(repr=False)
    """Each sample's `key`, `source` and `score`, the most suspect first."""


@takes(Rank)
def rank(run: "AnyPath | Model | None" = None, data: AnyPath | None = None, **settings: Any) -> RankResult:
    """Rank a dataset, the most suspect first, and write ranking.csv for `prune` and review.html to look through.

    `run` may be a loaded model. A dataset's folder alone is taken for `data`.
    """
    named = isinstance(run, str | os.PathLike)
    if isinstance(run, str | os.PathLike) and data is None and Manifest.read(user_path(run)):
        run, data = None, run
    parsed = Rank.parse({"run": run if named or run is None else "a loaded model", "data": data, **settings})
    with isolated():
        return _rank(None if run is None else loading.resolve(run, parsed.checkpoint, parsed.device), parsed)


def _rank(model: "Model | None", settings: Rank) -> RankResult:
    from anigen.runtime import devices

    data = loading.dataset_path(model, settings.data) if model else str(settings.data)
    manifest = Manifest.read(folder := user_path(data))
    if not settings.out and not manifest:
        raise UserError(f"{data} is not a packed dataset, so it cannot be pruned. Pack it, or only rank it, with out=.")
    out = settings.out or folder
    table, page = out / rankings.RANKING, out / review.PAGE
    with locked(out), devices.device_errors(MEMORY_ADVICE):
        rankings.check_free(table)
        check_ours(page, ownership.is_review)
        dataset = open_dataset(data, model.resolution if model else None)
        ranking = _ranking(model, dataset, dataset.at(reduced(manifest.resolution)) if manifest else dataset, settings)
        rows, excluded = ranking.rows(dataset), exclusions.keys_of(exclusions.read(folder)) if manifest else {}
        review.write(page, dataset, ranking, ranking.write(table, dataset, rows), excluded)
    return RankResult(data, table, page, rows)


def _ranking(model: "Model | None", dataset: Dataset, in_full: Dataset, settings: Rank) -> Ranking:
    """The discriminator reads `dataset`, at its own resolution, and the pretrained network `in_full`."""
    from anigen.metrics import oddness
    from anigen.metrics.ranking import Scorer, check_enough

    check_enough(dataset)
    if not model:
        return oddness.ranking(in_full, settings.describer())
    ranking = Scorer(model, dataset, settings.score, settings.batch).ranking()
    ranking = replace(ranking, method=ranking.method | {"model": model.provenance.hash})
    if not settings.pretrained or settings.score != "combined":
        return ranking
    try:
        describer = settings.describer()
    except UserError as error:
        if settings.extractor != DINOV2:
            raise
        log.warning(f"{error}\nRanking by the discriminator alone, as pretrained=false does without trying.")
        return ranking
    return oddness.joined(oddness.ranking(in_full, describer), ranking)
