"""Writing a dataset as other tools take it."""

import json
import logging
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from anigen.data.imaging import images
from anigen.data.ingest.settings import Location
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.opening import open_dataset
from anigen.data.metadata import captions
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import atomic, digest, user_path
from anigen.runtime.progress import progress
from anigen.runtime.settings import AnyPath, Resolution, Settings, UserPath, counted, sides, takes
from anigen.runtime.workers import threaded_map
from data_prep.pruning.deciding import Tags

log = logging.getLogger(__name__)

_SUFFIXES = {b"\x89PNG": "png", b"\xff\xd8": "jpg", b"RIFF": "webp"}  # the formats that all these tools read
_NAME_BYTES = 64  # of a source's name, and of a key

File = tuple[str, bytes]


class Unpack(Settings):
    data: Location = Field(min_length=1)
    """A dataset, or anything else that training takes."""
    out: UserPath
    """A new or empty folder, or a new .zip."""
    layout: Literal["captions", "imagefolder", "nvidia"] = "captions"
    """captions (.txt files, for kohya and OneTrainer), imagefolder (Hugging Face's) or nvidia (StyleGAN's)."""
    resolution: Resolution | None = None
    """Crop and resize to this, as PNG; by default pictures are copied as they are stored."""
    classes: Tags = ()
    """For layout=nvidia: the tags that become classes 0, 1 and so on. Each picture must have one of them."""

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if self.classes and self.layout != "nvidia":
            raise ValueError("classes= goes with layout=nvidia")
        return self


@dataclass(frozen=True)
class UnpackResult:
    path: Path
    """The folder or zip."""
    samples: int
    """The pictures that it holds."""
    tagged: int
    """How many of those have tags."""
    excluded: int
    """The samples that were left out because they are pruned or held out."""


class _Picture(NamedTuple):
    name: str
    data: bytes
    tags: list[str]


@takes(Unpack)
def unpack(data: AnyPath, out: AnyPath, **settings: Any) -> UnpackResult:
    """Write the pictures that training takes, with their tags. No file is ever replaced."""
    parsed = Unpack.parse({"data": data, "out": out, **settings})
    if parsed.out.resolve().is_relative_to(user_path(parsed.data).resolve()):
        raise UserError(f"out={parsed.out} must lie outside {parsed.data}.")
    dataset = open_dataset(parsed.data, fit=lambda own: own, whole=True)
    resolution = _checked_for_nvidia(dataset, parsed) if parsed.layout == "nvidia" else parsed.resolution
    tagged: dict[str, bool] = {}

    def pictures() -> Iterator[_Picture]:
        for picture in _pictures(dataset, resolution):
            tagged[picture.name] = bool(picture.tags)
            yield picture

    write = _write_zip if parsed.out.suffix.lower() == ".zip" else _write_folder
    write(parsed.out, lambda: _LAYOUTS[parsed.layout](pictures(), parsed.classes))
    if unread := len(dataset.kept) - len(tagged):
        log.warning(f"Left out {counted(unread, 'picture')} that cannot be read.")
    return UnpackResult(parsed.out, len(tagged), sum(tagged.values()), len(dataset) - len(dataset.kept))


def _checked_for_nvidia(dataset: Dataset, settings: Unpack) -> tuple[int, int]:
    width, height = resolution = settings.resolution or dataset.resolution
    if width != height or width.bit_count() != 1:
        raise UserError(
            f"NVIDIA's StyleGANs take squares whose side is a power of two, not {sides(resolution)}. "
            f"Give resolution={1 << min(resolution).bit_length() - 1}."
        )
    classes = set(settings.classes)
    if classes and (wrong := [i for i in dataset.kept.tolist() if len(classes & {*dataset.index.tags(i)}) != 1]):
        raise UserError(
            f"{len(wrong):,} pictures, such as {dataset.identity(wrong[0])[1]}, have none or several of the tags in "
            "classes=. Retag or prune them, or leave out classes=."
        )
    return resolution


def _pictures(dataset: Dataset, resolution: tuple[int, int] | None) -> Iterator[_Picture]:
    def read(i: int) -> tuple[str, str, bytes] | None:
        data = dataset.picture_bytes(i)
        suffix = next((suffix for start, suffix in _SUFFIXES.items() if data.startswith(start)), None)
        try:
            if resolution:
                data, suffix = images.encode(images.read_fitted(data, resolution)[0], "png"), "png"
            elif not suffix:
                data, suffix = images.encode(images.decode(data)[0], "png"), "png"
            elif not dataset.checked:  # other tools' shards hold failed downloads
                images.decode(data, at_least=1)
        except images.Unusable as error:
            if dataset.checked:
                raise UserError(f"The sample {dataset.key(i)} is {error}. Copy the dataset again.") from None
            return None
        return _stem(*dataset.identity(i)), suffix, data

    samples, taken = dataset.kept.tolist(), set[str]()
    for i, found in zip(progress(samples, "Unpacking", unit=" pictures"), threaded_map(read, samples), strict=True):
        if found:
            stem, suffix, data = found
            while stem.casefold() in taken:
                stem += f"-{i}"
            taken.add(stem.casefold())
            yield _Picture(f"{stem}.{suffix}", data, dataset.index.tags(i))
    if not taken:
        raise UserError(f"{dataset.name} has no picture to unpack.")


def _stem(key: str, source: str) -> str:
    """The source's name and then the key, in letters and digits alone: a shard may come from anywhere.

    With the key last, no name is one that Windows reserves, or ends as OneTrainer's masks do.
    """
    name = "" if source == key else re.split(r"[/\\]", str(source))[-1].rsplit(".", 1)[0]
    parts = (re.sub(r"[\W_]+", "-", part).encode()[:_NAME_BYTES].decode(errors="ignore") for part in (name, key))
    return "_".join(filter(None, (part.strip("-") for part in parts))) or "picture"


def _captions(pictures: Iterable[_Picture], _: Sequence[str] = ()) -> Iterator[File]:
    """kohya reads a caption's first line and refuses an empty file. OneTrainer takes each line for a caption."""
    for name, data, tags in pictures:
        yield name, data
        if tags:
            yield f"{name.rpartition('.')[0]}.txt", captions.written(tags).encode()


def _imagefolder(pictures: Iterable[_Picture], _: Sequence[str]) -> Iterator[File]:
    """Without a folder that names the split, `datasets` would take a file with "test" in its name for one."""
    lines = []
    for name, data, tags in pictures:
        yield f"train/{name}", data
        lines.append(json.dumps({"file_name": name, "text": captions.written(tags)}, ensure_ascii=False) + "\n")
    yield "train/metadata.jsonl", "".join(lines).encode()


def _nvidia(pictures: Iterable[_Picture], classes: Sequence[str]) -> Iterator[File]:
    """NVIDIA's loader passes over the captions, which keep the tags for `pack`."""
    labels = []
    for picture in pictures:
        yield from _captions([picture])
        labels += [[picture.name, number] for number, tag in enumerate(classes) if tag in picture.tags]
    yield "dataset.json", json.dumps({"labels": labels or None}).encode()


_LAYOUTS: dict[str, Callable[[Iterable[_Picture], Sequence[str]], Iterator[File]]] = {
    "captions": _captions,
    "imagefolder": _imagefolder,
    "nvidia": _nvidia,
}


def _in_the_way(path: Path) -> UserError:
    return UserError(f"{path} is not what unpacking would write, and is left alone. Choose another out=.")


def _write_folder(out: Path, files: Callable[[], Iterator[File]]) -> None:
    """It may hold some of the same files, as after a kill. Any other could be a picture that is now excluded."""
    if os.path.lexists(out) and not out.is_dir():
        raise _in_the_way(out)
    with cache.entry("unpacking", digest(out.resolve())):  # a lock in the folder would be handed on with it
        present = {folder / name for folder, _, names in out.walk() for name in names if not name.startswith(".")}
        if present:
            found = (path for name, data in files() if (path := out / name).is_file() and path.read_bytes() == data)
            if others := present.difference(found):
                raise _in_the_way(min(others))
        for name, data in files():
            if out / name not in present:
                with atomic(out / name) as file:
                    file.write(data)


def _write_zip(out: Path, files: Callable[[], Iterator[File]]) -> None:
    if os.path.lexists(out):
        if not _holds(out, files()):
            raise _in_the_way(out)
        return
    with atomic(out) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in files():
            member = zipfile.ZipInfo(name)  # with no date, so that the same dataset gives the same bytes
            member.external_attr = 0o644 << 16
            archive.writestr(member, data)


def _holds(path: Path, files: Iterable[File]) -> bool:
    """Whether that is a zip of exactly these files."""
    try:
        with zipfile.ZipFile(path) as archive:
            pairs = zip(archive.namelist(), files, strict=True)
            return all((name, archive.read(name)) == file for name, file in pairs)
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile):
        return False
