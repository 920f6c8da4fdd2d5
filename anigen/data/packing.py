"""Packing a folder or an archive of pictures into a dataset."""

import contextlib
import functools
import hashlib
import itertools
import logging
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from anigen.cluster import spread
from anigen.data import images, shards
from anigen.data.catalog import Catalog
from anigen.data.images import Fit, Unusable
from anigen.data.selection import OVERRIDES, Selection
from anigen.data.shards import Manifest, Sample
from anigen.data.sources import file_entry, open_files, open_source
from anigen.data.tagging import Tagging
from anigen.data.tally import Tally, rule_of
from anigen.errors import UserError
from anigen.files import check_apart, digest, locked, write_csv
from anigen.settings import Resolution, UserPath, counted, sides
from anigen.workers import bundles, core_count

log = logging.getLogger(__name__)

RESOLUTIONS = (32, 48, 64, 96, 128, 192, 256, 384, 512)
_JOB_BYTES, _JOB_FILES = 2**20, 128
_WORTH_WORKERS = 2 * 2**20  # bytes; less is packed before workers would have started
_Converted = tuple[str, bytes, tuple[int, int]]  # the key, the encoded picture and its original size


class Packing(Selection):
    """How pictures become samples. conf/pack.yaml describes each setting."""

    resolution: Resolution | None = None
    fit: Fit = "crop"
    format: Literal["png", "jpg"] | None = None
    tags: UserPath | None = None
    columns: str = ""


def pack(
    source: Path,
    out: Path,
    packing: Packing,
    overwrite: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
) -> Manifest:
    """Make `out` the dataset of `source`. Without `overwrite`, no sample or file already there is lost."""
    check_apart(source, out)
    with open_source(source, skip=out) as entries, locked(out):
        table = file_entry(packing.tags) if packing.tags else None
        with open_files(packing.metadata) as metadata:
            listing = [*entries, *filter(None, [table]), *metadata]
        origin = digest([(entry.name, entry.size, entry.stamp) for entry in listing])
        shards.recover(out)
        old = Manifest.read(out)
        asked = packing.model_dump(include={"fit", "format", "columns"}) | {"tags": table and table.name}
        asked |= packing.rules()
        if not overwrite:
            shards.check_free(out, old, packing.resolution, asked)
        resolution = packing.resolution or (old.resolution if old else None)
        if (
            old
            and (old.origin, old.resolution, old.recipe) == (origin, resolution, asked)
            and not old.faulty_shard(out)
        ):
            log.info("%s is up to date: %s pictures.", out, f"{old.samples:,}")
            return old

        if old and shards.TAGGER in old.settings and not overwrite:
            raise UserError(f"Packing {out} again would drop the tagger's tags. Add overwrite=true, then tag it again.")

        with contextlib.closing(Catalog(entries, packing)) as catalog:
            tagging = next(catalog.taggings(table, packing.columns.split(",")), Tagging())
        Tally("files", OVERRIDES, tagging.rejected.values(), passed=len(tagging.pictures)).warn()
        resolution = resolution or natural_resolution(len(tagging.pictures), lambda i: tagging.pictures[i].read())
        counts: Counter[str] = Counter()
        with shards.discarded_on_failure(out):
            samples = _samples(tagging, resolution, packing, workers, cluster, counts)
            manifest = shards.stage(out, samples, resolution=resolution, settings=asked, origin=origin)
            if not manifest.shards:
                reasons = [f"\n  {name}: {reason}" for name, reason in list(tagging.rejected.items())[:5]]
                raise UserError(f"{source} holds no usable picture.{''.join(reasons)}")
            if old and not overwrite:
                _check_nothing_lost(out, old, manifest)
            write_csv(out / shards.STAGING / shards.REJECTED, sorted(tagging.rejected.items()), ("source", "reason"))
        shards.publish(out, manifest)
    _report(out, manifest, counts, tagging.rejected)
    return manifest


def _check_nothing_lost(out: Path, old: Manifest, new: Manifest) -> None:
    if lost := shards.keys(out, old) - shards.keys(out / shards.STAGING, new):
        raise UserError(
            f"{len(lost):,} pictures in {out} have changed in the source, left it, or are no longer selected. "
            "Add overwrite=true to drop them, or choose another out=."
        )


def natural_resolution(count: int, read: Callable[[int], bytes]) -> tuple[int, int]:
    """The largest usual resolution that leaves the median picture unenlarged, judged on a few of the files."""
    shorter = []
    for i in sorted(random.Random(0).sample(range(count), min(count, 48))):
        with contextlib.suppress(Unusable):
            shorter.append(min(images.decode(read(i), at_least=1)[1]))
    median = statistics.median(shorter or [0])
    side = max((side for side in RESOLUTIONS if side <= median), default=RESOLUTIONS[0])
    return side, side


def _samples(
    tagging: Tagging,
    resolution: tuple[int, int],
    packing: Packing,
    workers: int | None,
    cluster: str | None,
    counts: Counter[str],
) -> Iterator[Sample]:
    """Convert on all cores, in the source's order. Failures join `tagging.rejected`."""
    suffix = packing.format or images.usual_format(resolution)
    if workers is None:
        workers = core_count() if sum(entry.size for entry in tagging.pictures) > _WORTH_WORKERS else 0
    convert = functools.partial(_convert, resolution=resolution, fit=packing.fit, suffix=suffix)
    jobs = bundles(_files(tagging), _JOB_FILES, _JOB_BYTES, lambda file: len(file[1]))  # to repay the trip
    results = itertools.chain.from_iterable(spread(convert, jobs, workers, cluster))
    for name, result in tqdm(results, "Packing", len(tagging.pictures), leave=False, unit=" files", disable=None):
        if isinstance(result, str):
            tagging.rejected[name] = result
            continue
        key, image, size = result
        tags = tagging.tags[name]
        counts.update(tagged=int(bool(tags)), enlarged=int(images.scale(size, resolution, packing.fit) > 1))
        yield Sample(
            key, suffix, image, {"source": name, "tags": tags, "original_size": size, **tagging.facts.get(name, {})}
        )


def _files(tagging: Tagging) -> Iterator[tuple[str, bytes]]:
    """They are read here, because a compressed archive reads only in order."""
    for entry in tagging.pictures:
        try:
            yield entry.name, entry.read()
        except Unusable as error:
            tagging.rejected[entry.name] = str(error)


def _convert(
    job: list[tuple[str, bytes]], resolution: tuple[int, int], fit: Fit, suffix: Literal["png", "jpg"]
) -> list[tuple[str, _Converted | str]]:
    """Each file's name, with its conversion or the reason for rejecting it."""
    results: list[tuple[str, _Converted | str]] = []
    for name, data in job:
        try:
            image, size = images.read_fitted(data, resolution, fit)
        except Unusable as error:
            results.append((name, str(error)))
        else:
            key = digest([name, hashlib.sha256(data).hexdigest()])
            results.append((name, (key, images.encode(image, suffix), size)))
    return results


def _report(out: Path, manifest: Manifest, counts: Counter[str], rejected: dict[str, str]) -> None:
    size = sides(manifest.resolution)
    log.info(f"Packed {counted(manifest.samples, 'picture')} at {size} into {out}; {counts['tagged']:,} have tags.")
    if counts["enlarged"]:
        log.warning(f"{counts['enlarged']:,} pictures were smaller than {size} and were enlarged.")
    if rejected:
        kinds = Counter(map(rule_of, rejected.values()))
        summary = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        log.warning(f"Rejected {counted(len(rejected), 'file')} ({summary}): see {out / shards.REJECTED}.")
