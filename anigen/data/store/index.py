"""Where each sample lies in a set of tar shards, and its tags: 24 bytes a sample, and 4 a tag."""

import json
import sys
import tarfile
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from anigen.data.sources import tar_members
from anigen.runtime.files import atomic, write_text
from anigen.runtime.progress import progress
from anigen.runtime.workers import core_count, ordered_map

FILES = SAMPLES, TAG_IDS, TAG_NAMES = "index.npy", "index-tags.npy", "index-tags.txt"
_ROW = np.dtype([("shard", "<u4"), ("size", "<u4"), ("offset", "<u8"), ("tags_end", "<u8")])


@dataclass(frozen=True)
class Index:
    rows: NDArray[np.void]  # the picture's shard, size and offset, and where its tags end in `tag_ids`
    tag_ids: NDArray[np.uint32]
    tag_names: list[str]

    @classmethod
    def load(cls, folder: Path) -> "Index":
        """Mapped, so that loader processes share one copy; but read on Windows, which cannot replace a mapped file."""
        mode: Literal["r"] | None = None if sys.platform == "win32" else "r"
        names = (folder / TAG_NAMES).read_text(encoding="utf-8").splitlines()
        rows, tag_ids = (np.asarray(np.load(folder / name, mmap_mode=mode)) for name in (SAMPLES, TAG_IDS))
        return cls(rows, tag_ids, names)

    def tags(self, i: int) -> list[str]:
        ends = self.rows["tags_end"]
        return [self.tag_names[tag] for tag in self.tag_ids[ends[i - 1] if i else 0 : ends[i]].tolist()]

    def tag_counts(self) -> dict[str, int]:
        counts = np.zeros(len(self.tag_names), np.int64)
        np.add.at(counts, self.tag_ids, 1)
        return dict(zip(self.tag_names, counts.tolist(), strict=True))

    def with_tag(self, tag: str) -> "Index":
        """A copy in which that tag is every sample's first."""
        names = self.tag_names if tag in self.tag_names else [*self.tag_names, tag]
        others = self.tag_ids != names.index(tag)
        ends = np.append(0, others.cumsum())[self.rows["tags_end"]]
        rows = self.rows.copy()
        rows["tags_end"] = ends + np.arange(1, len(rows) + 1)
        return Index(rows, np.insert(self.tag_ids[others], np.append(0, ends[:-1]), names.index(tag)), names)

    def with_edits(self, edits: Mapping[int, Sequence[str]]) -> "Index":
        """A copy in which those samples have those tags. A tag that no sample has any longer is forgotten."""
        if not edits:
            return self
        given, samples = (tag for tags in edits.values() for tag in tags), sorted(edits)
        ids = {tag: i for i, tag in enumerate(dict.fromkeys([*self.tag_names, *given]))}
        counts, edited = np.diff(self.rows["tags_end"].astype(np.int64), prepend=0), np.zeros(len(self.rows), bool)
        edited[samples] = True
        unchanged = self.tag_ids[~edited.repeat(counts)]
        counts[samples] = [len(edits[i]) for i in samples]
        rows, tag_ids, new = self.rows.copy(), np.empty(counts.sum(), np.uint32), edited.repeat(counts)
        rows["tags_end"], tag_ids[~new] = counts.cumsum(), unchanged
        tag_ids[new] = [ids[tag] for i in samples for tag in edits[i]]
        used = np.bincount(tag_ids, minlength=len(ids)) > 0
        return Index(rows, (used.cumsum() - 1).astype(np.uint32)[tag_ids], [tag for tag in ids if used[ids[tag]]])


class IndexBuilder:
    def __init__(self) -> None:
        self._rows: list[NDArray[np.void]] = []
        self._tag_ids = array("I")
        self._ids: dict[str, int] = {}

    def add_shard(self, samples: Sequence[tuple[int, int, Sequence[str]]]) -> None:
        """The next shard's pictures, each as (offset, size, tags)."""
        rows = []
        for offset, size, tags in samples:
            self._tag_ids.extend(self._ids.setdefault(tag, len(self._ids)) for tag in tags)
            rows.append((len(self._rows), size, offset, len(self._tag_ids)))
        self._rows.append(np.array(rows, _ROW))

    def add_index(self, other: Index, first_shard: int) -> None:
        rows = other.rows.copy()
        rows["shard"] += first_shard
        rows["tags_end"] += len(self._tag_ids)
        ids = np.array([self._ids.setdefault(tag, len(self._ids)) for tag in other.tag_names], np.uint32)
        self._tag_ids.frombytes(ids[other.tag_ids].tobytes())
        self._rows.append(rows)

    def save(self, folder: Path) -> None:
        """SAMPLES comes last, so an index that has it is whole."""
        write_text(folder / TAG_NAMES, "".join(f"{tag}\n" for tag in self._ids))
        with atomic(folder / TAG_IDS) as file:
            np.save(file, np.asarray(self._tag_ids, np.uint32))
        with atomic(folder / SAMPLES) as file:
            np.save(file, np.concatenate(self._rows))


def build(shards: Sequence[Path], folder: Path) -> None:
    """Save an index of these shards of anigen's in `folder`."""
    builder = IndexBuilder()
    scans = ordered_map(scan, shards, core_count() if len(shards) > 4 else 0)
    for samples in progress(scans, "Indexing", len(shards), unit=" shards"):
        builder.add_shard(samples)
    builder.save(folder)


def scan(shard: Path) -> list[tuple[int, int, list[str]]]:
    """A shard of anigen's as (offset, size, tags). Each sample's JSON comes before its pictures."""
    rows, tags = [], []
    with tarfile.open(shard, "r:") as tar:
        for member in tar_members(tar):
            if member.name.endswith(".json"):
                tar.fileobj.seek(member.offset_data)
                tags = json.loads(tar.fileobj.read(member.size))["tags"]
            else:
                rows.append((member.offset_data, member.size, tags))
    return rows


def join(indexes: Sequence[tuple[Index, int]], folder: Path) -> None:
    """Save one index of several, each given with its number of shards."""
    builder, shards = IndexBuilder(), 0
    for each, count in indexes:
        builder.add_index(each, shards)
        shards += count
    builder.save(folder)
