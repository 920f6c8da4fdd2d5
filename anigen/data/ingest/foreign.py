"""Indexing other tools' shards, to be read in place. Their tags and ratings are read as `pack` reads them."""

import contextlib
import json
import logging
import tarfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from anigen.data.containers import MAX_FILE_BYTES, Entry, contained, file_stamp, is_archive
from anigen.data.imaging.images import SUFFIXES
from anigen.data.ingest.layout import Shards
from anigen.data.ingest.rejections import rule_of
from anigen.data.metadata.catalog import RULES, Catalog
from anigen.data.metadata.ratings import RATINGS
from anigen.data.metadata.selection import Rating, Selection
from anigen.data.metadata.tag_files import webdataset_key
from anigen.data.metadata.tagging import Tagging, companions
from anigen.data.sources import Shelf
from anigen.data.store import index, shards
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest, write_text
from anigen.runtime.progress import progress
from anigen.runtime.workers import core_count, ordered_map

log = logging.getLogger(__name__)

_LEFT_OUT = "left-out.json"
_EVERYTHING = Selection(ratings=get_args(Rating))


class Scan(NamedTuple):
    samples: list[tuple[int, int, list[str]]]  # each picture's offset, size and tags
    left_out: Counter[str]  # pictures, by rule


class Job(NamedTuple):
    """Shards that are read together, because metadata beside them may be about any of them."""

    tars: list[tuple[Path, str]]  # each with its name, from the folder that the metadata's names start at
    beside: list[Entry]
    selection: Selection | None  # without one, every rating is kept


def indexed(tars: Shards, selection: Selection) -> Path:
    """The folder of a cached index of these shards, which stay untouched. anigen's own were selected when packed."""
    manifests = {tar.parent / shards.MANIFEST for tar in tars}
    ours = {path.with_name(name) for path in manifests if path.is_file() for name in packed_shards(path.read_bytes())}
    chosen = [None if tar in ours else selection for tar in tars]
    key = [
        (tar.resolve(), tar.stat().st_size, file_stamp(tar.stat()), each and each.ratings)
        for tar, each in zip(tars.originals, chosen, strict=True)
    ]

    def scans(_: Path) -> Iterator[Scan]:
        jobs = _jobs(tars, chosen)
        for each in ordered_map(_scan_together, jobs, core_count() if len(jobs) > 4 else 0):
            yield from each

    beside = [(entry.name, entry.size, entry.stamp) for entry in tars.beside]
    return cached_index(digest([RULES, key, beside]), scans, len(tars))


def _jobs(tars: Shards, chosen: Sequence[Selection | None]) -> list[Job]:
    """A file that is named like a shard, as img2dataset's 00000.parquet is, is about that shard alone."""
    names = [path.relative_to(tars.root).as_posix() for path in tars.originals]
    by_stem = defaultdict(list)
    for entry in tars.beside:
        by_stem[webdataset_key(entry.name)].append(entry)
    # The stems of the shards that are not asked for count too.
    stems = {webdataset_key(path.relative_to(tars.root).as_posix()) for path in _siblings(tars.originals)}
    shared = [entry for stem, entries in by_stem.items() if stem not in stems for entry in entries]
    jobs: list[Job] = []
    for tar, name, selection in zip(tars, names, chosen, strict=True):
        own = by_stem.pop(webdataset_key(name), []) if selection else []
        if shared and selection and jobs and jobs[-1].selection:
            jobs[-1].tars.append((tar, name))
            jobs[-1].beside.extend(own)
        else:
            jobs.append(Job([(tar, name)], [*shared, *own] if selection else [], selection))
    return jobs


def _siblings(tars: Sequence[Path]) -> Iterator[Path]:
    return (path for folder in {tar.parent for tar in tars} for path in folder.iterdir() if is_archive(path.name))


def packed_shards(manifest: bytes | None) -> set[str]:
    """The shards that a manifest.json names, if anigen wrote it."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if manifest and "anigen_dataset" in (values := json.loads(manifest)):
            return {shard.name for shard in map(shards.Shard.model_validate, values["shards"])}
    return set()


def cached_index(key: str, scans: Callable[[Path], Iterable[Scan]], count: int) -> Path:
    """The folder of the `count` shards' index, in which `scans` may work. It says what the index leaves out."""
    with cache.entry("indexes", key) as folder:
        if not (folder / index.SAMPLES).exists():
            builder, total = index.IndexBuilder(), Counter[str]()
            for each in progress(scans(folder), "Indexing", count, unit=" shards"):
                builder.add_shard(each.samples)
                total += each.left_out
            write_text(folder / _LEFT_OUT, json.dumps(total))
            builder.save(folder)
    left_out = Counter[str](json.loads((folder / _LEFT_OUT).read_bytes()))
    if left_out:
        summary = ", ".join(f"{number:,} {rule}" for rule, number in left_out.most_common())
        message = f"Left out {left_out.total():,} of the shards' pictures ({summary}). {how_to_keep(left_out)}".strip()
        if not len(index.Index.load(folder).rows):
            raise UserError(f"No picture is left. {message}")
        log.warning(message)
    return folder


def how_to_keep(rules: Iterable[str]) -> str:
    """Advice for a path whose pictures these rules rejected, if any of them is about ratings."""
    names = {rule.removeprefix("rated ") for rule in rules}
    wanted = [rating for rating in RATINGS if rating in names]
    listed = ",".join(dict.fromkeys(["safe", *wanted]))
    return f"To keep them, end the path with #ratings={listed}" if wanted else ""


def scan(job: tuple[Path, Selection | None]) -> Scan:
    """Of one shard, with nothing beside it."""
    return _scan_together(Job([(job[0], "shard.tar")], [], job[1]))[0]


def _scan_together(job: Job) -> list[Scan]:
    """Only pictures, text and JSON are looked at."""
    with contextlib.closing(Shelf(in_folder_order=False)) as shelf:
        listed = [_members(shelf, path, name) for path, name in job.tars]
        entries = [*job.beside, *(entry for members, _ in listed for entry in members)]
        optional = {entry.name for entry in job.beside}
        try:
            with contextlib.closing(Catalog(entries, job.selection or _EVERYTHING, True, optional)) as catalog:
                tagging = next(catalog.taggings(), Tagging())
        except UserError as error:
            raise UserError(f"{'Beside or in' if job.beside else 'In'} {job.tars[0][0]}: {error}") from None
    scans = []
    for _, pictures in listed:
        kept = [entry for entry in pictures if entry.name not in tagging.rejected]
        left_out = Counter(rule_of(tagging.rejected[each.name]) for each in pictures if each.name in tagging.rejected)
        scans.append(Scan([(entry.offset, entry.size, tagging.tags[entry.name]) for entry in kept], left_out))
    return scans


def _members(shelf: Shelf, shard: Path, name: str) -> tuple[list[Entry], list[Entry]]:
    """A shard's files, and those of them that are samples' pictures."""
    try:
        tarfile.open(shard, "r:").close()
    except tarfile.TarError:
        raise UserError(f"{shard} is not a whole, uncompressed tar. Decompress it, or copy it again.") from None
    entries = [entry for entry in shelf.entries(shard, name if is_archive(name) else f"{name}.tar") if entry.opener]
    entries = [entry for entry in entries if not entry.hidden]
    pictures = [entry for entry in entries if entry.name.lower().endswith(SUFFIXES)]
    if large := [entry.name for entry in pictures if entry.size > MAX_FILE_BYTES]:
        member = contained(large[0])[-1]
        raise UserError(f"{member} in {shard} is over {MAX_FILE_BYTES // 2**20} MB, which no picture needs.")
    others = set(companions([entry.name for entry in pictures], in_shard=True))
    return entries, [entry for entry in pictures if entry.name not in others]
