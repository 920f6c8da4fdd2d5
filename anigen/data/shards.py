"""The dataset format: WebDataset shards, their index, and the manifest that makes them a dataset."""

import contextlib
import io
import itertools
import json
import shutil
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from anigen.data.index import IndexBuilder
from anigen.errors import UserError, check_format
from anigen.files import LOCK, atomic, digest, write_text
from anigen.settings import Resolution, Settings, flatten, sides

FORMAT = 1
MANIFEST = "manifest.json"
REJECTED = "rejected.csv"
TAGGER = "tagger"  # in a manifest's settings, once a model has added tags
STAGING = ".staging"
SHARD_BYTES = 256 * 2**20
SHARD_SAMPLES = 10_000


@dataclass(frozen=True)
class Sample:
    key: str  # without dots, which would end a WebDataset key
    suffix: str
    image: bytes
    record: dict[str, Any]  # the sample's JSON: `source`, `tags` and more
    parts: Sequence[int] = ()  # for a clip, the sizes of the pictures that `image` joins

    @classmethod
    def clip(cls, key: str, suffix: str, frames: Sequence[bytes], record: dict[str, Any]) -> "Sample":
        return cls(key, suffix, b"".join(frames), record, [len(frame) for frame in frames])

    def pictures(self) -> list[tuple[str, bytes]]:
        """Each with what follows the key in its name."""
        ends = itertools.pairwise([0, *itertools.accumulate(self.parts)])
        frames = [(f"{i:03d}.{self.suffix}", self.image[start:end]) for i, (start, end) in enumerate(ends)]
        return frames or [(self.suffix, self.image)]


class Shard(Settings):
    name: str = Field(pattern=r"^[\w-]+\.tar$")  # a manifest names no file outside its folder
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

    @property
    def maker(self) -> str:
        return _maker(self.settings)

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings of the command that made it."""
        return {name: value for name, value in self.settings.items() if name != TAGGER}

    def check_whole(self, folder: Path) -> None:
        if faulty := self.faulty_shard(folder):
            raise UserError(f"{faulty} is missing or truncated. Copy it again, or make the dataset again.")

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


def _maker(settings: Mapping[str, Any]) -> str:
    """The command that has these settings."""
    return next((name for name in ("crop", "clips") if name in settings), "pack")


def stage(folder: Path, samples: Iterable[Sample], **description: Any) -> Manifest:
    """Write a dataset into the folder's staging area; `publish` then makes it the folder's dataset."""
    staging = folder / STAGING
    discard(folder)
    index, shards, contents = IndexBuilder(), [], ""
    remaining = iter(samples)
    for number, first in enumerate(remaining):
        shard, keys, rows = write_shard(staging, number, _shardful(itertools.chain([first], remaining)))
        index.add_shard(rows)
        shards.append(shard)
        contents = digest([contents, keys, rows])
    if shards:
        index.save(staging)
    return Manifest(shards=shards, contents=contents, **description)


def _shardful(samples: Iterator[Sample]) -> Iterator[Sample]:
    size = 0
    for sample in itertools.islice(samples, SHARD_SAMPLES):
        yield sample
        if (size := size + len(sample.image)) >= SHARD_BYTES:
            break


def write_shard(
    folder: Path, number: int, samples: Iterable[Sample]
) -> tuple[Shard, list[str], list[tuple[int, int, list[str]]]]:
    """Also gives the samples' keys, and their pictures' rows for the index."""
    path, keys, rows = folder / f"shard-{number:06d}.tar", [], []
    with atomic(path) as file, tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for sample in samples:
            for suffix, data in (("json", json.dumps(sample.record).encode()), *sample.pictures()):
                member = tarfile.TarInfo(f"{sample.key}.{suffix}")
                member.size, offset = len(data), tar.offset + tarfile.BLOCKSIZE  # data follows a one-block header
                tar.addfile(member, io.BytesIO(data))
                if suffix != "json":
                    rows.append((offset, len(data), sample.record["tags"]))
            keys.append(sample.key)
    return Shard(name=path.name, samples=len(keys), size=path.stat().st_size), keys, rows


def read_samples(folder: Path, manifest: Manifest) -> Iterator[Sample]:
    if manifest.maker == "clips":
        raise UserError(f"{folder} holds clips, and only a dataset of single pictures can be rewritten.")
    for shard in manifest.shards:
        with tarfile.open(folder / shard.name) as tar:
            files = ((member.name, file.read()) for member in tar if (file := tar.extractfile(member)))
            for (_, record), (name, image) in zip(files, files, strict=True):
                key, _, suffix = name.partition(".")
                yield Sample(key, suffix, image, json.loads(record))


def check_free(
    out: Path,
    old: Manifest | None,
    resolution: tuple[int, int] | None,
    asked: Mapping[str, Any],
    ours: Iterable[str] = (),
) -> None:
    """`out` must be empty but for `ours`, or hold a dataset that was made with the same settings."""
    remedy = "Choose another out=, or add overwrite=true."
    if old is None and {path.name for path in out.iterdir()} - {LOCK, STAGING, *ours}:
        raise UserError(f"{out} holds files that are not a dataset. {remedy}")
    if old and old.maker != _maker(asked):
        raise UserError(f"{out} was made by `{old.maker}`. {remedy}")
    if old and resolution and resolution != old.resolution:
        raise UserError(f"{out} was made with resolution={sides(old.resolution)}, not {sides(resolution)}. {remedy}")
    before, now = flatten(old.recipe if old else asked), flatten(asked)
    for name in now | before:
        if before.get(name) != now.get(name):
            was, wanted = (settings.get(name, "its default") for settings in (before, now))
            raise UserError(f"{out} was made with {name}={was}, not {wanted}. {remedy}")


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
                (folder / name).unlink(missing_ok=True)
            (folder / MANIFEST).unlink()
        for path in sorted(staging.iterdir(), key=lambda path: path.name == MANIFEST):
            path.replace(folder / path.name)
        staging.rmdir()


def discard(folder: Path) -> None:
    shutil.rmtree(folder / STAGING, ignore_errors=True)


@contextlib.contextmanager
def discarded_on_failure(folder: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        discard(folder)
        raise


def keys(folder: Path, manifest: Manifest) -> set[str]:
    """The keys in those of the manifest's shards that can still be read."""
    found: set[str] = set()
    for shard in manifest.shards:
        with contextlib.suppress(OSError, tarfile.TarError), tarfile.open(folder / shard.name) as tar:
            found.update(member.name.partition(".")[0] for member in tar)
    return found
