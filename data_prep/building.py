"""Building a dataset through its ledger: starting, continuing or adding to it. `crop` and `clips` share this."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anigen.data import index, shards
from anigen.data.opening import open_dataset
from anigen.data.shards import Manifest
from anigen.errors import UserError
from anigen.files import check_apart, digest, locked, write_csv
from anigen.settings import counted
from data_prep import report
from data_prep.ledger import LEDGER, Ledger

log = logging.getLogger(__name__)

DETECTIONS = "detections.csv"


@dataclass
class Build:
    out: Path
    recipe: Mapping[str, Any]
    old: Manifest | None
    ledger: Ledger
    manifest: Manifest | None = None  # once it is staged

    @property
    def reports(self) -> Path:
        """With nothing to publish, the reasons are still shown, unless another dataset's are there."""
        publishes = self.old or self.ledger.new_shards() or Manifest.read(self.out)
        return self.out / shards.STAGING if publishes else self.out

    @property
    def shards(self) -> list[Path]:
        kept = [self.out / shard.name for shard in (self.old.shards if self.old else [])]
        return [*kept, *(self.out / shards.STAGING / shard.name for shard, _ in self.ledger.new_shards())]

    def stage(self, resolution: tuple[int, int], words: report.Words) -> None:
        """Everything but the manifest, whose arrival publishes the rest. The ledger must be flushed."""
        ledger, old, staging = self.ledger, self.old, self.out / shards.STAGING
        ledger.compact()
        new, funnel = ledger.new_shards(), report.funnel(words, *map(ledger.reasons, ("skipped", "files", "crops")))
        write_csv(self.reports / shards.REJECTED, ledger.rejected_rows(words.place), header=("source", "reason"))
        if not old and not new:
            raise UserError(
                f"No {words.sample} is left; see {self.reports / shards.REJECTED}.\n{report.funnel_text(funnel)}"
            )
        report.write_funnel(staging, funnel)
        if new:
            index.build(self.shards, staging)
        contents = old.contents if old else ""
        for _, part in new:
            contents = digest([contents, part])
        self.manifest = Manifest(
            resolution=resolution,
            settings=old.settings if old else dict(self.recipe),
            origin="",
            contents=contents,
            shards=[*(old.shards if old else []), *(shard for shard, _ in new)],
        )


@contextlib.contextmanager
def building(
    source: Path, out: Path, resolution: tuple[int, int] | None, recipe: Mapping[str, Any], overwrite: bool
) -> Iterator[Build]:
    """The caller fills the ledger and calls `stage`. This then publishes the dataset, and reports on it."""
    check_apart(source, out)
    with locked(out):
        shards.recover(out)
        old = None if overwrite else _continued(out, resolution, recipe)
        job = digest([resolution, recipe, old and old.contents])
        try:
            with contextlib.closing(Ledger(out, job, len(old.shards) if old else 0)) as ledger:
                yield (build := Build(out, recipe, old, ledger))
        except sqlite3.DatabaseError as error:
            full = isinstance(error, sqlite3.OperationalError) and "disk" in str(error)
            remedy = "Make room, and repeat the command." if full else "If it is damaged, add overwrite=true."
            raise UserError(f"Cannot use {out}'s {LEDGER}: {error}. {remedy}") from None
        assert build.manifest
        shards.publish(out, build.manifest)
        added = build.manifest.samples - (old.samples if old else 0)
        log.info(f"{report.funnel_text(report.read_funnel(out))}\nAdded {counted(added, 'sample')} to {out}.")
        sheet = report.write_sheet(open_dataset(str(out)), out / report.SHEET)
        log.info(f"Look at {sheet}, and at {out / shards.REJECTED} for the rest.")
        if added and shards.TAGGER in build.manifest.settings:
            log.info("The new samples lack the tagger's tags. Run `tag` again.")


def _continued(out: Path, resolution: tuple[int, int] | None, recipe: Mapping[str, Any]) -> Manifest | None:
    old = Manifest.read(out)
    reports = {shards.REJECTED, DETECTIONS} if (out / shards.STAGING / LEDGER).exists() else set()
    shards.check_free(out, old, resolution, recipe, reports)
    if old:
        old.check_whole(out)
        if not (out / LEDGER).exists():
            raise UserError(f"{out} has lost its {LEDGER}, so it cannot be added to. Add overwrite=true.")
    return old
