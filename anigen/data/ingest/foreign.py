"""Indexing other tools' shards, to be read in place. Their tags and ratings are read as `pack` reads them."""

import contextlib
import json
import logging
import tarfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from anigen.data.imaging.images import SUFFIXES
from anigen.data.ingest.rejections import rule_of
from anigen.data.metadata.catalog import RULES, Catalog
from anigen.data.metadata.ratings import RATINGS
from anigen.data.metadata.selection import Rating, Selection
from anigen.data.metadata.tagging import Tagging, webdataset_key
from anigen.data.sources import MAX_FILE_BYTES, TarReader, file_stamp
from anigen.data.store import index, shards
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest, write_text
from anigen.runtime.progress import progress
from anigen.runtime.workers import core_count, ordered_map

log = logging.getLogger(__name__)

_LEFT_OUT = "left-out.json"
_COMPANIONS = "mask", "alpha", "depth", "seg", "normal", "edge", "control", "thumb"  # as in k.mask.png
_EVERYTHING = Selection(ratings=get_args(Rating))


class Scan(NamedTuple):
    samples: list[tuple[int, int, list[str]]]  # each picture's offset, size and tags
    left_out: Counter[str]  # pictures, by rule


def indexed(tars: Sequence[Path], selection: Selection) -> Path:
    """The folder of a cached index of these shards, which stay untouched. anigen's own were selected when packed."""
    manifests = {tar.parent / shards.MANIFEST for tar in tars}
    ours = {path.with_name(name) for path in manifests if path.is_file() for name in packed_shards(path.read_bytes())}
    jobs = [(tar, None if tar in ours else selection) for tar in tars]
    key = [(tar.resolve(), tar.stat().st_size, file_stamp(tar.stat()), each and each.ratings) for tar, each in jobs]

    def scans(_: Path) -> Iterator[Scan]:
        yield from ordered_map(scan, jobs, core_count() if len(jobs) > 4 else 0)

    return cached_index(digest([RULES, key]), scans, len(jobs))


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
    """Only pictures, text and JSON are looked at. Without a selection, every rating is kept."""
    shard, selection = job
    try:
        tar = tarfile.open(shard, "r:")  # noqa: SIM115
    except tarfile.TarError:
        raise UserError(f"{shard} is not a whole, uncompressed tar. Decompress it, or copy it again.") from None
    with tar:
        entries = [entry for entry in TarReader(tar).entries() if entry.opener and not entry.hidden]
        pictures = {entry.name: entry for entry in entries if entry.name.lower().endswith(SUFFIXES)}
        if large := [name for name, entry in pictures.items() if entry.size > MAX_FILE_BYTES]:
            raise UserError(f"{large[0]} in {shard} is over {MAX_FILE_BYTES // 2**20} MB, which no picture needs.")
        for name in _companions(list(pictures)):
            del pictures[name]
        try:
            with contextlib.closing(Catalog(entries, selection or _EVERYTHING, quiet=True)) as catalog:
                tagging = next(catalog.taggings(), Tagging())
        except UserError as error:
            raise UserError(f"In {shard}: {error}") from None
    kept = [entry for entry in tagging.pictures if entry.name in pictures]
    left_out = Counter(rule_of(reason) for name, reason in tagging.rejected.items() if name in pictures)
    return Scan([(entry.offset, entry.size, tagging.tags[entry.name]) for entry in kept], left_out)


def _companions(names: list[str]) -> list[str]:
    """The pictures that are part of another's sample, as k.mask.png is of k.jpg, or any suffix that most samples have.

    miku.v2.jpg is a sample of its own.
    """
    keys = {webdataset_key(name) for name in names if name.rpartition(".")[0] == webdataset_key(name)}
    by_role = defaultdict(list)
    for name in names:
        key, stem = webdataset_key(name), name.rpartition(".")[0]
        if key in keys and stem != key:
            by_role[stem.removeprefix(f"{key}.").lower()].append(name)
    usual = max(2, len(keys) / 2)
    return [name for role, found in by_role.items() if role in _COMPANIONS or len(found) >= usual for name in found]
