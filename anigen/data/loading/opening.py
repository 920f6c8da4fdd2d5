"""Opening whatever `data.path` names: a dataset, other tools' shards, plain pictures or the built-in drawings."""

import hashlib
import logging
import random
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from anigen.data.imaging import images
from anigen.data.ingest import foreign, layout
from anigen.data.ingest.packing import natural_resolution, pack
from anigen.data.ingest.settings import Packing
from anigen.data.loading import remote
from anigen.data.loading.dataset import Dataset, LocalShard
from anigen.data.loading.reading import open_packed
from anigen.data.loading.streaming import open_remote
from anigen.data.metadata import tag_files
from anigen.data.metadata.catalog import RULES
from anigen.data.metadata.selection import Selection
from anigen.data.sources import file_stamp, is_archive, open_source
from anigen.data.store import index, shards
from anigen.data.store.records import Recipe, SampleRecord
from anigen.data.store.shards import Manifest, Sample
from anigen.data.synthetic import draw_portrait, moving
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest, user_path
from anigen.runtime.progress import progress
from anigen.runtime.settings import counted, reduced

log = logging.getLogger(__name__)

BUILT_IN = DRAWINGS, SHOTS = "builtin:drawings", "builtin:shots"
_COUNTS = {DRAWINGS: 2000, SHOTS: 400}
_SHOT_FRAMES, _SHOTS_HELD_OUT = 10, 0.1
_SURVEYED = 48  # pictures, whose sizes decide the resolution

Fit = Callable[[tuple[int, int]], tuple[int, int]]


def open_dataset(
    path: str, resolution: tuple[int, int] | None = None, fit: Fit = reduced, whole: bool = False
) -> Dataset:
    """Pictures are read at `resolution`; without one, at what `fit` makes of their own.

    With `whole`, plain pictures keep their shape and detail when they are packed, to be cropped as they are read.
    """
    path, given = split_ratings(path)
    selection = Selection.parse({"ratings": given} if given else {}, "#")
    if path in BUILT_IN:
        return _built_in(path, resolution or fit((64, 64)))
    if remote.is_remote(path):
        dataset = open_remote(path, dataset_name(path), selection)
        if not dataset.checked:
            return _surveyed(dataset, path, resolution, fit)
        _check_unselected(path, given)
        return dataset.at(resolution or fit(dataset.resolution))
    source = user_path(path)
    if manifest := Manifest.read(source):
        _check_unselected(path, given)
        return _packed(source, dataset_name(path), resolution or fit(manifest.resolution))
    if (source / shards.STAGING).exists():
        raise UserError(f"{source} is not complete. Repeat the command that was making it.")
    if isinstance(found := layout.locate(source), Path):
        return _plain(found, dataset_name(path), selection, resolution, fit, whole)
    tars, folder = list(map(LocalShard, found)), foreign.indexed(found, selection)
    return _surveyed(Dataset(dataset_name(path), tars, folder, "", (0, 0), checked=False), path, resolution, fit)


def split_ratings(path: str) -> tuple[str, str]:
    """`art#ratings=safe,sensitive` as the path and the ratings. They travel with it, to every command that reads it."""
    place, _, ratings = path.partition("#ratings=")
    return place, ratings


def _check_unselected(path: str, ratings: str) -> None:
    if ratings:
        raise UserError(f"The ratings of {path} were chosen when it was packed. Leave out #ratings={ratings}.")


def dataset_name(path: str) -> str:
    """A name that gives away nothing of where the pictures are kept."""
    path = split_ratings(path)[0]
    if path in BUILT_IN:
        return path.partition(":")[2]
    if remote.is_remote(path):
        return PurePosixPath(re.sub(r"/[^/]*\.tar$", "", urlsplit(path).path)).name or "shards"
    source = user_path(path).resolve()
    if source.is_file():
        return source.stem.removesuffix(".tar")
    return source.name if source.exists() else source.parent.name


def _packed(folder: Path, name: str, resolution: tuple[int, int]) -> Dataset:
    return open_packed(folder, name, resolution, _indexed)


def _surveyed(dataset: Dataset, source: str, resolution: tuple[int, int] | None, fit: Fit) -> Dataset:
    """Fill in the resolution and the hash of contents, which other tools' shards do not record."""
    if not len(dataset):
        raise UserError(f"The shards of {source} hold no pictures ({', '.join(images.SUFFIXES)}).")
    dataset.resolution = resolution or fit(natural_resolution(len(dataset), dataset.picture_bytes))
    # Reading every picture would take too long. Their sizes and tags, and a few of them whole, tell sets apart.
    contents = hashlib.sha256(dataset.index.rows.data)
    contents.update(dataset.index.tag_ids.data)
    for i in dataset.subset(16):
        contents.update(dataset.picture_bytes(i))
    dataset.contents = contents.hexdigest()[:16]
    return dataset


def _indexed(tars: list[Path]) -> Path:
    """The folder of a cached index, for a dataset that has lost its own."""
    key = digest([(tar.resolve(), tar.stat().st_size, file_stamp(tar.stat())) for tar in tars])
    with cache.entry("indexes", key) as folder:
        if not (folder / index.SAMPLES).exists():
            index.build(tars, folder)
    return folder


def _plain(
    source: Path, name: str, selection: Selection, resolution: tuple[int, int] | None, fit: Fit, whole: bool
) -> Dataset:
    packing = Packing(resolution=resolution, ratings=selection.ratings, overwrite=True)
    if resolution is None or whole:
        natural = _natural(source)
        resolution = resolution or fit(natural)
        stored = max(natural, resolution, key=max) if whole else resolution
        packing = Packing(resolution=stored, fit="keep" if whole else "crop", ratings=selection.ratings, overwrite=True)
    key = digest([RULES, source.resolve(), packing.resolution, packing.ratings, whole])
    with cache.entry("packed", key) as home:  # the processes of one run, or several runs, all want this dataset
        try:
            pack(source, home / "dataset", packing)
        except UserError as error:
            raise UserError(f"{error}\n{foreign.how_to_keep(_rating_rules(str(error)))}".strip()) from None
        if rules := _rating_rules((home / "dataset" / shards.REJECTED).read_text("utf-8")):
            log.warning(f"Left out {counted(len(rules), 'picture')} of {name} by rating. {foreign.how_to_keep(rules)}")
    return _packed(home / "dataset", name, resolution)


def _rating_rules(reasons: str) -> list[str]:
    """From lines that each end in a file's reason."""
    return re.findall(r"(?m)[, ](rated \w+|unrated)$", reasons)


def _natural(source: Path) -> tuple[int, int]:
    with open_source(source) as entries:
        files = [entry for entry in entries if not tag_files.holds_tags(entry.name) and not is_archive(entry.name)]
        chosen = random.Random(0).sample(files, min(len(files), _SURVEYED))
        chosen.sort(key=lambda entry: entry.offset)  # a compressed tar reads only in order
        return natural_resolution(len(chosen), lambda i: chosen[i].read())


def _built_in(path: str, resolution: tuple[int, int]) -> Dataset:
    def sample(seed: int) -> Sample:
        if path == SHOTS:
            return moving.moving_drawing(seed, max(resolution), _SHOT_FRAMES, _SHOTS_HELD_OUT)
        drawing = draw_portrait(seed, max(resolution))
        record: SampleRecord = {"source": f"drawing {seed}", "tags": list(drawing.tags)}
        return Sample(f"{seed:06d}", "png", images.encode(drawing.image, "png"), record)

    # Named by what the drawing code draws, so that a cache from another release is not reused.
    origin = digest([_COUNTS[path], *map(sample, range(8))])
    with cache.entry("drawings", origin) as folder:
        shards.recover(folder)
        if not Manifest.read(folder):
            samples = map(sample, progress(range(_COUNTS[path]), "Drawing"))
            settings: Recipe = {"clips": "drawings"} if path == SHOTS else {}
            manifest = shards.stage(folder, samples, resolution=max(resolution), settings=settings, origin=origin)
            shards.publish(folder, manifest)
    return replace(_packed(folder, dataset_name(path), resolution), built_in=True)
