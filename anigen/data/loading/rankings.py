"""ranking.csv and the note of what it ranked, and lists of decisions to keep or drop."""

import csv
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from anigen.data.imaging.images import Unusable
from anigen.data.loading.dataset import Dataset
from anigen.data.metadata import tag_files
from anigen.runtime.errors import UserError, check_format
from anigen.runtime.files import check_ours, file_digest, starts_with, write_csv, write_text

FORMAT = 1
RANKING = "ranking.csv"


class Row(NamedTuple):
    key: str
    source: str
    score: float


@dataclass(frozen=True)
class Ranking:
    samples: Sequence[int]  # the highest score first
    scores: Sequence[float]
    method: dict[str, object]

    @classmethod
    def of(cls, samples: Sequence[int], scores: Sequence[float], method: Mapping[str, object]) -> "Ranking":
        """From samples in any order."""
        order = sorted(range(len(samples)), key=scores.__getitem__, reverse=True)
        return cls([samples[i] for i in order], [scores[i] for i in order], dict(method))

    def rows(self, dataset: Dataset) -> list[Row]:
        return [Row(*dataset.identity(i), round(score, 4)) for i, score in zip(self.samples, self.scores, strict=True)]

    def write(self, path: Path, dataset: Dataset, rows: Sequence[Row] = ()) -> str:
        """Returns its id, a hash of the table that the note beside it records. `rows` saves reading them again."""
        write_csv(path, rows or self.rows(dataset), header=Row._fields)
        identity = file_digest(path)
        note = {"format": FORMAT, "id": identity, "dataset": dataset.stored_contents, "samples": len(self.samples)}
        write_text(path.with_suffix(".json"), json.dumps(note | self.method, indent=1))
        return identity


def check_free(path: Path) -> None:
    """Refuse to write a ranking where it, or its note, would replace another's file."""
    check_ours(path, starts_with(b"key,source,score\n"))
    check_ours(path.with_suffix(".json"), _is_note)


def _is_note(path: Path) -> bool:
    try:
        return {"format", "id", "dataset", "samples"} <= set(json.loads(path.read_bytes()).keys())
    except (OSError, ValueError, AttributeError):
        return False


def read_note(path: Path, dataset: Dataset) -> tuple[str, int]:
    """A ranking's id and length, if it is of this dataset as it is now."""
    again = "Run `rank` again."
    try:
        note = json.loads(path.with_suffix(".json").read_bytes())
        check_format(note["format"], FORMAT, path)
        if note["id"] != file_digest(path):
            raise UserError(f"{path} has been changed since it was written. {again} Your own choices go in list=.")
        if note["dataset"] != dataset.stored_contents:
            raise UserError(f"{path} is older than the contents of {dataset.name}, or ranks another dataset. {again}")
        return note["id"], note["samples"]
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        raise UserError(f"There is no whole ranking at {path}, with its .json. Run `rank` first.") from None


def worst_keys(path: Path, count: int, spared: Iterable[str]) -> list[str]:
    skip = set(spared)
    with path.open(encoding="utf-8", newline="") as file:
        return list(itertools.islice((row["key"] for row in csv.DictReader(file) if row["key"] not in skip), count))


def write_drops(path: Path, identities: Iterable[tuple[str, str]]) -> None:
    write_csv(path, ((key, "drop", source) for key, source in identities), header=("key", "decision", "source"))


def read_decisions(path: Path) -> dict[str, bool]:
    """Whether to drop each key."""
    try:
        records = tag_files.csv_records(tag_files.decode(path.read_bytes()), ("key",))
    except Unusable as error:
        raise UserError(f"Cannot read {path}: {error}.") from None
    decisions = {record["key"]: record.get("decision", "").lower() for record in records if record.get("key")}
    if not decisions or not any("decision" in record for record in records):
        raise UserError(f"{path} holds no decisions. It needs the columns key and decision, as review.html saves them.")
    for key, decision in decisions.items():
        if decision not in ("drop", "keep", ""):
            raise UserError(f'{path} gives {key} the decision "{decision}". Write drop or keep.')
    return {key: decision == "drop" for key, decision in decisions.items() if decision}
