"""The dataset format: WebDataset shards, their index, and the manifest that makes them a dataset."""

import contextlib
import itertools
import json
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anigen.data.index import IndexBuilder
from anigen.errors import UserError, check_format
from anigen.files import atomic, digest, write_text
from anigen.settings import Resolution, Settings

FORMAT = 1
MANIFEST = "manifest.json"
REJECTED = "rejected.csv"
STAGING = ".staging"
SHARD_BYTES = 256 * 2**20
SHARD_SAMPLES = 10_000


@dataclass(frozen=True)
class Sample:
    key: str  # without dots, which would end a WebDataset key
    suffix: str
    image: bytes
    record: dict[str, Any]  # the sample's JSON: `source`, `tags` and more


class Shard(Settings):
    name: str
    samples: int
    size: int


class Manifest(Settings):
    anigen_dataset: int = FORMAT
    resolution: Resolution
    settings: dict[str, Any]  # how the samples were made
    origin: str  # changes when the files they were made from do
    contents: str  # changes when the samples do
    shards: list[Shard]

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        """None where the folder is no dataset of anigen's; other tools write files of this name too."""
        path = folder / MANIFEST
        if not path.is_file() or b'"anigen_dataset"' not in (data := path.read_bytes()):
            return None
        try:
            values = json.loads(data)
        except ValueError:
            raise UserError(f"{path} is damaged. Copy it again, or pack the pictures into a new folder.") from None
        check_format(values["anigen_dataset"], FORMAT, path)
        return cls.parse(values, f"{path}: ")

    def faulty_shard(self, folder: Path) -> Path | None:
        """The first shard that is missing or has the wrong size."""
        paths = {folder / shard.name: shard.size for shard in self.shards}
        return next((path for path, size in paths.items() if not path.is_file() or path.stat().st_size != size), None)


def stage(folder: Path, samples: Iterable[Sample], **description: Any) -> Manifest:
    """Write a dataset into the folder's staging area; `publish` then makes it the folder's dataset."""
    staging = folder / STAGING
    discard(folder)
    index, shards, contents = IndexBuilder(), [], ""
    remaining = iter(samples)
    for number, first in enumerate(remaining):
        path = staging / f"shard-{number:06d}.tar"
        keys, rows = _write_shard(path, itertools.chain([first], remaining))
        index.add_shard(rows)
        shards.append(Shard(name=path.name, samples=len(rows), size=path.stat().st_size))
        contents = digest([contents, keys, rows])
    if shards:
        index.save(staging)
    return Manifest(shards=shards, contents=contents, **description)


def _write_shard(path: Path, samples: Iterator[Sample]) -> tuple[list[str], list[tuple[int, int, list[str]]]]:
    from webdataset import TarWriter  # it imports torch, which packing's workers do without

    keys, rows = [], []
    with atomic(path) as file, TarWriter(file, encoder=False, mtime=0, user="", group="") as writer:
        for sample in itertools.islice(samples, SHARD_SAMPLES):
            writer.write({"__key__": sample.key, "json": json.dumps(sample.record).encode()})
            offset = writer.tarstream.offset + tarfile.BLOCKSIZE  # the picture follows a one-block header
            writer.write({"__key__": sample.key, sample.suffix: sample.image})
            keys.append(sample.key)
            rows.append((offset, len(sample.image), sample.record["tags"]))
            if offset >= SHARD_BYTES:
                break
    return keys, rows


def publish(folder: Path, manifest: Manifest) -> None:
    """Writing the staged manifest is the commit: from then on `recover` can finish the move."""
    write_text(folder / STAGING / MANIFEST, manifest.model_dump_json(indent=1))
    recover(folder)


def recover(folder: Path) -> None:
    """Move a committed dataset out of staging. The manifest leaves first and arrives last."""
    staging = folder / STAGING
    if manifest := Manifest.read(staging):
        if old := Manifest.read(folder):
            for name in {shard.name for shard in old.shards} - {shard.name for shard in manifest.shards}:
                (folder / Path(name).name).unlink(missing_ok=True)
            (folder / MANIFEST).unlink()
        for path in sorted(staging.iterdir(), key=lambda path: path.name == MANIFEST):
            path.replace(folder / path.name)
        staging.rmdir()


def discard(folder: Path) -> None:
    shutil.rmtree(folder / STAGING, ignore_errors=True)


def keys(folder: Path, manifest: Manifest) -> set[str]:
    """The keys in those of the manifest's shards that can still be read."""
    found: set[str] = set()
    for shard in manifest.shards:
        with contextlib.suppress(OSError, tarfile.TarError), tarfile.open(folder / shard.name) as tar:
            found.update(member.name.partition(".")[0] for member in tar)
    return found
