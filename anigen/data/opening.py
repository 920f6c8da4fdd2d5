"""Opening whatever `data.path` names: a dataset, other tools' shards, plain pictures or the built-in drawings."""

import contextlib
import glob
import hashlib
import re
import tarfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from braceexpand import braceexpand
from tqdm import tqdm

from anigen.data import clips, exclusions, images, index, remote, shards, synthetic, tag_files
from anigen.data.dataset import Dataset, LocalShard
from anigen.data.drawings import draw_portrait
from anigen.data.packing import Packing, natural_resolution, pack
from anigen.data.shards import Manifest, Sample
from anigen.data.sources import open_source
from anigen.data.streaming import open_remote
from anigen.errors import UserError
from anigen.files import cache_folder, digest, locked
from anigen.settings import reduced

BUILT_IN = DRAWINGS, SHOTS = "builtin:drawings", "builtin:shots"
_COUNTS = {DRAWINGS: 2000, SHOTS: 400}
_SHOT_FRAMES, _SHOTS_HELD_OUT = 10, 0.1

Fit = Callable[[tuple[int, int]], tuple[int, int]]


def open_dataset(
    path: str, resolution: tuple[int, int] | None = None, fit: Fit = reduced, whole: bool = False
) -> Dataset:
    """Pictures are read at `resolution`; without one, at what `fit` makes of their own.

    With `whole`, plain pictures keep their shape and detail when they are packed, to be cropped as they are read.
    """
    if path in BUILT_IN:
        return _built_in(path, resolution or fit((64, 64)))
    if remote.is_remote(path):
        dataset = open_remote(path, dataset_name(path))
        if not dataset.checked:
            return _surveyed(dataset, path, resolution, fit)
        return dataset.at(resolution or fit(dataset.resolution))
    source = Path(path).expanduser()
    if manifest := Manifest.read(source):
        return _packed(source, dataset_name(path), manifest, resolution or fit(manifest.resolution))
    if (source / shards.STAGING).exists():
        raise UserError(f"{source} is not complete. Repeat the command that was making it.")
    if tars := _foreign_shards(source):
        dataset = Dataset(dataset_name(path), list(map(LocalShard, tars)), _indexed(tars), "", (0, 0), checked=False)
        return _surveyed(dataset, path, resolution, fit)
    return _plain(source, resolution, fit, whole)


def dataset_name(path: str) -> str:
    """A name that gives away nothing of where the pictures are kept."""
    if path in BUILT_IN:
        return path.partition(":")[2]
    if remote.is_remote(path):
        return PurePosixPath(re.sub(r"/[^/]*\.tar$", "", urlsplit(path).path)).name or "shards"
    source = Path(path).expanduser().resolve()
    return source.stem if source.is_file() else source.name if source.exists() else source.parent.name


def _packed(folder: Path, name: str, manifest: Manifest, resolution: tuple[int, int]) -> Dataset:
    manifest.check_whole(folder)
    paths = [folder / shard.name for shard in manifest.shards]
    indexed = all((folder / file).exists() for file in index.FILES)
    dataset = Dataset(
        name,
        list(map(LocalShard, paths)),
        folder if indexed else _indexed(paths),
        manifest.contents,
        resolution,
        checked=True,
    )
    if manifest.maker == "clips":
        dataset.clips = clips.load(paths, folder)
    dataset.exclude(exclusions.keys_of(exclusions.read(folder)))
    return dataset


def _foreign_shards(source: Path) -> list[Path]:
    """The shards that a folder, a tar, a glob or a brace pattern names; none if these are plain pictures."""
    if source.is_dir():
        loose = (path for path in source.rglob("*") if path.suffix.lower() in images.SUFFIXES)
        tars = sorted(path for path in source.rglob("*.t*") if re.fullmatch(r"[^.].*\.(tar|tar\.gz|tgz)", path.name))
        # A preview picture beside the shards, or a backup beside the pictures, does not change what a folder is.
        if not tars or sum(path.stat().st_size for path in loose) * 2 > sum(tar.stat().st_size for tar in tars):
            return []
        return tars
    if source.exists():
        with contextlib.suppress(tarfile.TarError), tarfile.open(source, "r:") as tar:
            return [] if any(tag_files.is_table(member.name) for member in tar) else [source]
        return []
    try:
        patterns = list(braceexpand(source.as_posix()))
    except ValueError:  # unbalanced braces are part of the name
        patterns = [str(source)]
    tars = []
    for pattern in patterns:
        matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207
        if not matches:
            raise UserError(f"{pattern} does not exist. Name a dataset, a folder of pictures or WebDataset shards.")
        tars += map(Path, matches)
    return tars


def _surveyed(dataset: Dataset, source: str, resolution: tuple[int, int] | None, fit: Fit) -> Dataset:
    """Other tools' shards say neither their resolution nor what they hold."""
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
    """The folder of a cached index of these shards, which stay untouched."""
    folder = cache_folder("indexes", digest([(t.resolve(), t.stat().st_size, t.stat().st_mtime_ns) for t in tars]))
    with locked(folder, wait=True):
        if not (folder / index.SAMPLES).exists():
            index.build(tars, folder)
    return folder


def _plain(source: Path, resolution: tuple[int, int] | None, fit: Fit, whole: bool) -> Dataset:
    packing = Packing(resolution=resolution)
    if resolution is None or whole:
        with open_source(source) as entries:
            natural = natural_resolution(len(entries), lambda i: entries[i].read())
        resolution = resolution or fit(natural)
        stored = max(natural, resolution, key=max) if whole else resolution
        packing = Packing(resolution=stored, fit="keep" if whole else "crop")
    home = cache_folder("packed", digest([source.resolve(), packing.resolution, *["whole"] * whole]))
    with locked(home, wait=True):  # the processes of one run, or several runs, all want this dataset
        manifest = pack(source, home / "dataset", packing, overwrite=True)
    return _packed(home / "dataset", dataset_name(str(source)), manifest, resolution)


def _built_in(path: str, resolution: tuple[int, int]) -> Dataset:
    def sample(seed: int) -> Sample:
        if path == SHOTS:
            return synthetic.moving_drawing(seed, max(resolution), _SHOT_FRAMES, _SHOTS_HELD_OUT)
        drawing = draw_portrait(seed, max(resolution))
        record = {"source": f"drawing {seed}", "tags": list(drawing.tags)}
        return Sample(f"{seed:06d}", "png", images.encode(drawing.image, "png"), record)

    # Named by what the drawing code draws, so that a cache from another release is not reused.
    origin = digest([_COUNTS[path], *map(sample, range(8))])
    folder = cache_folder("drawings", origin)
    with locked(folder, wait=True):
        shards.recover(folder)
        if not (manifest := Manifest.read(folder)):
            samples = map(sample, tqdm(range(_COUNTS[path]), "Drawing", leave=False, disable=None))
            settings: dict[str, object] = {"clips": {}} if path == SHOTS else {}
            manifest = shards.stage(folder, samples, resolution=max(resolution), settings=settings, origin=origin)
            shards.publish(folder, manifest)
    return replace(_packed(folder, dataset_name(path), manifest, resolution), built_in=True)
