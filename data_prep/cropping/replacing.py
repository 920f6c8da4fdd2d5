"""Taking a crop back when a better copy of it turns up, in the same run or a later one.

By then it may lie in a shard, so it is only marked, and the shards are written again at the end.
"""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from anigen.data.imaging.signatures import from_thumbnail
from anigen.data.ingest.following import SCENE
from anigen.data.ingest.ledger import Ledger
from anigen.data.ingest.resuming import ResumableBuild
from anigen.data.store import shards
from anigen.data.store.ownership import LEDGER
from anigen.data.store.shards import Manifest, Sample, Shard
from anigen.pretrained.boxes import Box
from anigen.runtime.files import digest
from data_prep.cropping.grades import Grade

_PER_JOB = {"replaced": "key TEXT", "casts": "key TEXT PRIMARY KEY, characters TEXT"}
_GRADES = "digest TEXT PRIMARY KEY, detail REAL, side REAL, fineness REAL"


class Kept(NamedTuple):
    """A crop that is a sample so far."""

    key: str
    name: str  # of its file
    box: Box
    signature: int  # its row
    thumbnail: bytes


def signed(name: str, frame: int | None) -> str:
    """What the signatures of a picture, or of a video's frame, are stored under."""
    return name if frame is None else f"{name}{SCENE}{frame}"


class CropLedger(Ledger):
    def create(self) -> None:
        super().create()
        for table, columns in (_PER_JOB | {"grades": _GRADES}).items():
            self._run(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        self._run("CREATE INDEX IF NOT EXISTS signatures_by_name ON signatures (name)")

    def begin(self, job: str, resume: bool, earlier: bool, first_shard: int) -> None:
        if not resume:
            for table in ("job", *_PER_JOB):
                self._run(f"DELETE FROM {table}")
            self.commit()
        if earlier and not resume:
            self._run("ATTACH ? AS earlier", str(self._out / LEDGER))
            if self._one("SELECT 1 FROM earlier.sqlite_master WHERE name = 'grades'"):
                self._run("INSERT OR IGNORE INTO main.grades SELECT * FROM earlier.grades")
            self.commit()
            self._run("DETACH earlier")
        super().begin(job, resume, earlier, first_shard)

    def add_grade(self, content: str, grade: Grade) -> None:
        self._run("INSERT OR REPLACE INTO grades VALUES (?, ?, ?, ?)", content, *grade)

    def grade(self, name: str) -> Grade | None:
        query = "SELECT detail, side, fineness FROM grades JOIN files USING (digest) WHERE name = ?"
        return Grade(*row) if (row := self._run(query, name).fetchone()) else None

    def add_sample(self, sample: Sample) -> None:
        if characters := sample.record.get("characters"):
            self._run("INSERT OR REPLACE INTO casts VALUES (?, ?)", sample.key, json.dumps(characters))
        super().add_sample(sample)

    def cast(self, key: str) -> list[str]:
        """The characters of a sample that this job added."""
        return list(json.loads(self._one("SELECT characters FROM casts WHERE key = ?", key) or "[]"))

    def kept(self, view: str) -> list[Kept]:
        """Of what is `signed` so. Its crops were signed in their order, and then the whole."""
        name, _, frame = (view, "", "") if self.stamp(view) else view.rpartition(SCENE)
        rows = self._run("SELECT key, box FROM crops WHERE name = ? AND reason IS NULL ORDER BY rowid", name)
        crops = [(key, box.split()) for key, box in rows if box.split()[4:] == frame.split()]
        return [
            Kept(key, name, Box(*map(int, box[:4])), *signature)
            for (key, box), signature in zip(crops, self._signatures(view), strict=False)
        ]

    def take_back(self, view: str, crop: Kept, reason: str, characters: Sequence[str]) -> None:
        """Its key becomes free."""
        spare = digest([crop.key, crop.name, reason])
        self._run("UPDATE crops SET key = ?, reason = ? WHERE key = ?", spare, reason, crop.key)
        self._run("INSERT INTO replaced VALUES (?)", crop.key)
        for character in characters:
            self._run("UPDATE characters SET crops = crops - 1 WHERE name = ?", character)
        for row, thumbnail in [(crop.signature, crop.thumbnail)] if self.kept(view) else self._signatures(view):
            self._run("DELETE FROM signatures WHERE id = ?", row)
            buckets = [(2 * bucket + whole, row) for bucket in from_thumbnail(thumbnail).buckets for whole in (0, 1)]
            self.database.run_many("DELETE FROM buckets WHERE bucket = ? AND id = ?", buckets)

    def _signatures(self, view: str) -> list[tuple[int, bytes]]:
        return self._run("SELECT id, thumbnail FROM signatures WHERE name = ? ORDER BY id", view).fetchall()

    def drop_replaced(self, build: ResumableBuild) -> int:
        """Write all the shards again without the crops that were taken back, if any were. Returns how many."""
        replaced = Counter(key for (key,) in self._run("SELECT key FROM replaced"))
        if not (count := replaced.total()):
            return 0
        before = build.shards
        for table in ("job", "shards", "characters"):  # staged shards now change, so a kill must start the job anew
            self._run(f"DELETE FROM {table}")
        self.commit()
        build.extended, self._first_shard = None, 0
        for path in before:  # no more is written than was read, so no shard is replaced before its turn
            for sample in _samples(path):
                if replaced[sample.key]:  # a better copy that took its key comes later
                    replaced[sample.key] -= 1
                else:
                    self.add_sample(sample)
        self.flush()
        for path in {path for path in before if path.parent == self._staging} - {*build.shards}:
            path.unlink()
        return count


def _samples(shard: Path) -> list[Sample]:
    listed = [Shard(name=shard.name, samples=0, size=0)]
    return list(shards.read_samples(shard.parent, Manifest.model_construct(settings={}, shards=listed)))
