"""Leaving samples out of training, undoing that, and writing a copy without them."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from anigen.data.loading import rankings
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.opening import open_dataset
from anigen.data.store import exclusions, shards
from anigen.data.store.exclusions import Round
from anigen.data.store.records import Recipe, with_tags
from anigen.data.store.shards import Manifest
from anigen.runtime.errors import UserError
from anigen.runtime.files import LOCK, digest, locked
from anigen.runtime.settings import AnyPath, Settings, UserPath, takes
from data_prep.pruning import deciding
from data_prep.pruning.deciding import Decisions

log = logging.getLogger(__name__)

_TAGS_SHOWN = 8


class Prune(Settings):
    data: UserPath
    """A dataset's folder."""
    fraction: float | None = Field(None, gt=0, lt=1)
    """Exclude the worst share of the ranking, such as 0.01."""
    count: PositiveInt | None = None
    """Or exclude the worst so many."""
    list: Annotated[Decisions, deciding.listed_keys("drop")] | None = None
    """Decisions from review.html or a run's pruning/. Those to keep are spared, or brought back."""
    ranking: UserPath | None = None
    """The ranking to apply; by default the dataset's ranking.csv."""
    undo: Annotated[PositiveInt | Literal["last"] | None, BeforeValidator(lambda v: "last" if v is True else v)] = None
    """The number of a round to take back, or last."""
    compact: UserPath | None = None
    """A folder for a copy without the excluded samples, for other tools."""

    @model_validator(mode="after")
    def _check_one_job(self) -> Self:
        if (self.fraction and self.count) or (self.undo and (self.fraction or self.count or self.list)):
            raise ValueError(
                "Give one of fraction=, count= and undo=. list= goes with either of the first two, or alone"
            )
        return self


@dataclass(frozen=True)
class PruneResult:
    path: Path
    """The dataset's folder."""
    samples: int
    """All that it holds."""
    kept: int
    """Those that training takes."""
    excluded: list[str] = field(repr=False)
    """The keys that this call excluded."""
    rounds: list[Round] = field(repr=False)
    """Every round that is in force, with `how` it chose the `samples` that it excludes, or those `kept` or `tagged`."""
    compacted: Path | None = None
    """The copy without the excluded samples, if one was asked for."""
    restored: list[str] = field(default_factory=list, repr=False)
    """The keys that this call brought back."""


@takes(Prune)
def prune(data: AnyPath, **settings: Any) -> PruneResult:
    """Leave samples out of training. Nothing is deleted, and each round can be undone.

    `list` may also be a list of keys to drop, or a dict that gives "drop" or "keep" for each key. With only `data`,
    nothing changes, and the result lists the rounds.
    """
    return _prune(Prune.parse({"data": data, **settings}))


def _prune(settings: Prune) -> PruneResult:
    folder, manifest = settings.data, deciding.manifest_of(settings.data)
    before = after = dict[str, int]()
    if settings.undo or settings.fraction or settings.count or settings.list:
        with deciding.changing(folder) as rounds:
            before = exclusions.keys_of(rounds)
            rounds[:] = _undone(rounds, settings.undo) if settings.undo else _pruned(settings, rounds)
            after = exclusions.keys_of(rounds)
    dataset = open_dataset(str(folder))
    if settings.compact:
        _compact(folder, Manifest.read(folder) or manifest, dataset, settings.compact)
    return PruneResult(
        folder,
        len(dataset),
        len(dataset.kept),
        [key for key in after if key not in before],
        exclusions.read(folder),
        settings.compact,
        [key for key in before if key not in after],
    )


def _undone(rounds: list[Round], which: int | Literal["last"]) -> list[Round]:
    number = len(rounds) if which == "last" else which
    if not 1 <= number <= len(rounds):
        raise UserError(f"undo={which}, but the dataset has {len(rounds)} rounds.")
    log.info(f"Took back round {number}, which {deciding.summary(rounds[number - 1])}.")
    return rounds[: number - 1] + rounds[number:]


def _pruned(settings: Prune, rounds: list[Round]) -> list[Round]:
    dataset, gone, spared = open_dataset(str(settings.data)), exclusions.keys_of(rounds), exclusions.spared(rounds)
    decisions, listed = deciding.read(settings.list or {})
    keys, to_keep = ([key for key, drop in decisions.items() if drop == wanted] for wanted in (True, False))
    applied, how = None, [listed] if decisions else []
    if settings.fraction or settings.count:
        path = settings.ranking or settings.data / rankings.RANKING
        applied, ranked = rankings.read_note(path, dataset)
        if applied in (each.ranking for each in rounds):
            log.info(f"{path} has been applied already. Rank again, or undo its round to take another amount.")
            applied = None
        else:
            count = settings.count or max(1, round((settings.fraction or 0) * ranked))
            keys += rankings.worst_keys(path, count, [*to_keep, *spared])
            how.append(f"the worst {count:,} of a ranking")
    found = deciding.samples_of(dataset, [*keys, *to_keep], settings.list)
    new = {key: found[key] for key in keys if key not in gone}
    kept = {key: found[key] for key in to_keep if key in gone}
    if not new and not kept:
        log.info("There is nothing more to exclude.")
        return rounds
    if len(new) >= len(dataset.kept) + len(kept):
        raise UserError(f"That would exclude all {len(dataset.kept):,} samples that are left.")
    _report_tags(dataset, new.values())
    return [*rounds, Round(how=" and ".join(how), ranking=applied, samples=new, kept=kept)]


def _report_tags(dataset: Dataset, samples: Iterable[int]) -> None:
    """Log the tags that lose most, since rare kinds of picture look like outliers too."""
    lost = Counter(tag for i in samples for tag in dataset.index.tags(i))
    had = Counter(dataset.index.tag_counts())
    had.subtract(tag for i in dataset.excluded for tag in dataset.index.tags(i))
    # The added ten keep a tag of one or two pictures from filling the list.
    worst = sorted(lost, key=lambda tag: (-lost[tag] / (had[tag] + 10), tag))[:_TAGS_SHOWN]
    lines = [f"{lost[tag] / had[tag]:8.1%}  {tag} ({lost[tag]:,} of {had[tag]:,})" for tag in worst]
    if lines:
        log.info("\n".join(["The tags that lose most:", *lines]))


def _compact(folder: Path, manifest: Manifest, dataset: Dataset, out: Path) -> None:
    if out.resolve() == folder.resolve():
        raise UserError(f"compact={out} must be another folder: pruning deletes nothing.")
    made: Recipe = {"compacted": digest([dataset.contents, sorted(exclusions.keys_of(exclusions.read(folder)))])}
    with locked(out):
        shards.recover(out)
        if (old := Manifest.read(out)) and old.recipe == made:
            return log.info(f"{out} is up to date.")
        if old or {path.name for path in out.iterdir()} - {LOCK, shards.STAGING}:
            raise UserError(f"{out} is not empty. Choose another compact=.")
        shards.check_replaceable(out, None, None, "compact")
        with shards.discarded_on_failure(out):
            kept = (
                replace(sample, record=with_tags(sample.record, dataset.edits[i])) if i in dataset.edits else sample
                for i, sample in enumerate(shards.read_samples(folder, manifest))
                if i not in dataset.excluded
            )
            copy = shards.stage(out, kept, resolution=manifest.resolution, settings=made, origin="")
        shards.publish(out, copy)
    log.info(f"Wrote {copy.samples:,} samples to {out}.")
