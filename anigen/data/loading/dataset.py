"""Random access to the pictures and tags in tar shards."""

import contextlib
import functools
import itertools
import json
import logging
import os
import random
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from anigen.data.imaging import images
from anigen.data.imaging.images import CENTRE, Place
from anigen.data.loading.remote import RemoteShard
from anigen.data.store import versions
from anigen.data.store.clips import NONE, Table, frames_of
from anigen.data.store.exclusions import Round, keys_of
from anigen.data.store.index import SAMPLES, Index
from anigen.data.store.records import SampleRecord
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest
from anigen.runtime.workers import core_count, ordered_map

log = logging.getLogger(__name__)

Pictures = tuple[NDArray[np.uint8], list[int]]  # (B, H, W, 3), and the samples that they are

_SEARCHED = 4096  # keys at a time
_MAX_SKIPPED = 100  # unreadable pictures in a row
_CHUNK_PIXELS, _CHUNK_PICTURES = 2**20, 256
_WORTH_WORKERS = 2**25  # pixels; fewer are decoded before workers would have started
_REQUESTS = 32  # at once, for remote shards


class LocalShard:
    """An index holds only for the shard as it was when it was opened, so this follows that file when it is retired."""

    def __init__(self, path: Path, stamp: str | None = None, version: versions.Version | None = None) -> None:
        self.path, self.name, self._stamp = path, path.name, stamp or versions.stamp(path.stat())
        self._version = version  # held, so that the file stays

    def __str__(self) -> str:
        return str(self.path)

    def read(self, offset: int, size: int) -> bytes:
        for path in self._places():
            with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
                if versions.stamp(os.fstat(file.fileno())) == self._stamp:
                    file.seek(offset)
                    return file.read(size)
        raise versions.rewritten(self.path)

    def _places(self) -> Iterator[Path]:
        yield self.path
        yield versions.retired_shard(self.path, self._stamp)
        yield self.path  # a writer that fails puts it back


@dataclass
class Dataset:
    name: str
    shards: Sequence[LocalShard | RemoteShard]
    index_folder: Path | versions.Version
    contents: str  # changes when the samples do
    resolution: tuple[int, int]  # (width, height) at which pictures are read
    checked: bool  # every picture decoded when it was packed, so one that fails now means a damaged shard
    excluded: frozenset[int] = frozenset()  # from training; evaluation still compares with all samples
    withheld: frozenset[int] = frozenset()  # by a run, which scores its snapshots against them
    clips: Table = field(default_factory=lambda: NONE)  # which pictures form clips, if any do
    parts: Sequence[tuple[int, float]] = ()  # of a mix: where each dataset ends, and its share of training
    built_in: bool = False
    trigger: Sequence[str] = ()  # tags that every picture has, before its own
    edits: Mapping[int, Sequence[str]] = field(default_factory=dict)  # samples' tags, in place of the stored ones
    _held: Pictures | None = field(default=None, init=False, repr=False)

    @functools.cached_property
    def _remote(self) -> bool:
        return any(isinstance(shard, RemoteShard) for shard in self.shards)

    @functools.cached_property
    def index(self) -> Index:
        place = self.index_folder
        stored = Index.load(place) if isinstance(place, Path) else place.read(SAMPLES, Index.load)
        return functools.reduce(Index.with_tag, reversed(self.trigger), stored.with_edits(self.edits))

    def __getstate__(self) -> dict[str, object]:
        """A worker process maps the index, and decodes, for itself."""
        return {name: value for name, value in vars(self).items() if name not in ("index", "_held")}

    def __len__(self) -> int:
        return len(self.index.rows)

    def at(self, resolution: tuple[int, int]) -> "Dataset":
        return replace(self, resolution=resolution)

    def tagged(self, trigger: Sequence[str]) -> "Dataset":
        """With those tags on every picture, and so with other contents."""
        return replace(self, trigger=trigger, contents=f"{self.contents}+{digest(trigger)}") if trigger else self

    def after(self, rounds: Sequence[Round]) -> "Dataset":
        """Without the samples that those rounds exclude, and with their edits of tags, which change the contents."""
        gone = keys_of(rounds)
        found = self.find({key: place for each in rounds for key, place in each.tagged.items()} | gone)
        edits: dict[int, list[str]] = {}
        for each in rounds:
            for i in (found[key] for key in each.tagged if key in found):
                edits[i] = each.edited(edits[i] if i in edits else self.index.tags(i))
        self.excluded |= {found[key] for key in gone if key in found}
        return replace(self, edits=edits, contents=f"{self.contents}+{digest(edits)}") if edits else self

    @property
    def stored_contents(self) -> str:
        """`contents`, whatever the trigger and the edits of tags."""
        return self.contents.partition("+")[0]

    @property
    def kept(self) -> NDArray[np.uint32]:
        """The samples that training takes: neither excluded nor held out."""
        return np.delete(np.arange(len(self), dtype=np.uint32), [*self.excluded, *self.held_out.tolist()])

    @property
    def held_out(self) -> NDArray[np.int64]:
        return np.append(frames_of(self.clips[self.clips["held_out"]]), np.array(sorted(self.withheld), np.int64))

    @property
    def own(self) -> range:
        """All samples or, in a mix, those of the main dataset."""
        return range(self.parts[0][0] if self.parts else len(self))

    def exclude(self, keys: Mapping[str, int]) -> None:
        self.excluded |= set(self.find(keys).values())

    def find(self, keys: Mapping[str, int]) -> dict[str, int]:
        """The samples of those keys that are here. Each key comes with a guess, which saves a search if it is right."""
        if all(guess < len(self) for guess in keys.values()) and self.keys(keys.values()) == list(keys):
            return dict(keys)
        parts = itertools.batched(range(len(self)), _SEARCHED)
        return {key: i for part in parts for i, key in zip(part, self.keys(part), strict=True) if key in keys}

    def _map[Result](self, read: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
        """`map`, on threads where the shards are remote."""
        if not self._remote:
            return list(map(read, *arguments))
        with ThreadPoolExecutor(_REQUESTS) as pool:
            return list(pool.map(read, *arguments))

    def key(self, i: int) -> str:
        """Other tools' keys may repeat between shards, so their samples are named by their place."""
        shard, _, offset, _ = self.index.rows[i].item()
        if not self.checked:
            return f"{self.shards[shard].name}@{offset}"
        return (
            self.shards[int(shard)].read(offset - tarfile.BLOCKSIZE, tarfile.LENGTH_NAME).rpartition(b".")[0].decode()
        )

    def keys(self, samples: Iterable[int]) -> list[str]:
        return self._map(self.key, samples)

    def identity(self, i: int) -> tuple[str, str]:
        """The sample's key and source."""
        return self.key(i), self.record(i).get("source") or self.key(i)

    def record(self, i: int) -> SampleRecord:
        """The sample's JSON as it is stored, without edits of its tags. That of other tools' shards is not read."""
        if not self.checked:
            return {}
        shard, _, offset, _ = self.index.rows[i].item()
        clip = self.clips[: self.clips["first"].searchsorted(i, "right")][-1:]
        if len(clip) and i < clip["first"][0] + clip["frames"][0]:
            return cast(SampleRecord, json.loads(self.shards[shard].read(int(clip["offset"][0]), int(clip["size"][0]))))
        # The JSON lies between the previous picture and this one. Each of the three follows a tar header.
        before, size, start, _ = self.index.rows[i - 1].item() if i else (None, 0, 0, 0)
        start = (start + size + -size % tarfile.BLOCKSIZE if before == shard else 0) + tarfile.BLOCKSIZE
        return cast(
            SampleRecord, json.loads(self.shards[shard].read(start, offset - tarfile.BLOCKSIZE - start).rstrip(b"\0"))
        )

    def picture_bytes(self, i: int) -> bytes:
        shard, size, offset, _ = self.index.rows[i].item()
        return self.shards[int(shard)].read(offset, size)

    def read(self, indices: Sequence[int], places: Iterable[Place] = ()) -> Pictures:
        """In other tools' shards, a picture that cannot be decoded is replaced by the next one.

        A picture of another shape is cropped at its place: by default, the centre.
        """
        crops = itertools.chain(places, itertools.repeat(CENTRE))
        pictures, read = zip(*self._map(self._read_one, indices, crops), strict=True)
        return np.stack(pictures), list(read)

    def read_job(self, job: tuple[list[int], list[Place]]) -> tuple[NDArray[np.uint8], list[int], list[Place]]:
        return *self.read(*job), job[1]

    def scan(self, indices: Sequence[int]) -> Iterator[Pictures]:
        """`read` for many samples: a chunk at a time, on all cores."""
        pixels = self.resolution[0] * self.resolution[1]
        parts = map(list, itertools.batched(indices, min(_CHUNK_PIXELS // pixels + 1, _CHUNK_PICTURES)))
        if held := self._held:
            return ((held[0][part], [held[1][i] for i in part]) for part in parts)
        return ordered_map(self.read, parts, core_count() if len(indices) * pixels > _WORTH_WORKERS else 0)

    def hold(self) -> Pictures:
        """Decode every sample into memory, from which `scan` then reads."""
        if not self._held:
            pictures, samples = np.empty((len(self), *self.resolution[::-1], 3), np.uint8), list[int]()
            for part, read in self.scan(range(len(self))):
                pictures[len(samples) : len(samples) + len(read)] = part
                samples += read
            self._held = pictures, samples
        return self._held

    def subset(self, count: int, kept: bool = False) -> list[int]:
        """A fixed, random choice of up to `count` samples, in reading order. With `kept`, of those not excluded."""
        return fixed_choice(self.kept if kept else range(len(self)), count)

    def test_subset(self, count: int) -> list[int]:
        """`subset`, of the held-out samples if there are any."""
        pool = self.held_out
        return fixed_choice(pool, count) if len(pool) else self.subset(count, kept=True)

    def _read_one(self, first: int, place: Place) -> tuple[NDArray[np.uint8], int]:
        for i in (i % len(self) for i in range(first, first + _MAX_SKIPPED)):
            try:
                return images.read_pixels(self.picture_bytes(i), self.resolution, place), i
            except images.Unusable as error:
                row = self.index.rows[i]
                fault = f"The picture at byte {row['offset']} of {self.shards[row['shard']]} is {error}."
                if self.checked:
                    break
                _warn_once(f"{fault} Skipping it.")
        raise UserError(f"{fault} Copy that shard again, or pack the pictures again with overwrite=true.")


def fixed_choice(pool: range | NDArray[np.integer[Any]], count: int) -> list[int]:
    return sorted(int(pool[i]) for i in random.Random(0).sample(range(len(pool)), min(count, len(pool))))


@functools.lru_cache(maxsize=4096)
def _warn_once(message: str) -> None:
    log.warning(message)
