"""Telling other tools' shards, which are read in place, from plain pictures, which are packed."""

import glob
import importlib.util
import itertools
import logging
import os
import posixpath
import re
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from braceexpand import braceexpand

from anigen.data import parquet
from anigen.data.containers import READ_ERRORS, TARS, Entry, is_archive
from anigen.data.imaging.images import SUFFIXES, Unusable
from anigen.data.ingest.compressed import uncompressed
from anigen.data.metadata import dumps, posts, ratings, tag_files
from anigen.data.metadata.own_files import OwnFiles
from anigen.data.sources import PREVIEW, Folder, file_entry
from anigen.runtime.errors import UserError
from anigen.runtime.progress import progress

log = logging.getLogger(__name__)

_NUMBERED = re.compile(r"\d+|.*shard.*|.*(?<!\d)0\d{2,}(\D.*)?")  # 12.tar, shard1.tar, train-000012.tar
_WEBDATASET_ONLY = ".cls", ".pyd", ".pkl", ".pth", ".ten", ".mp"
_WEBDATASET_OWNER = "bigdata"  # of the files that webdataset's own writer stores
_MOST_PREVIEWS = 4
_PROBED = 64  # members of a tar that are looked at


class Shards(list[Path]):
    """Uncompressed tars, which for compressed shards are copies in the cache, and the metadata beside them."""

    def __init__(self, originals: Sequence[Path], folder: Path | None = None) -> None:
        """Without their `folder`, metadata is looked for in each shard's own, and in metadata/ there."""
        super().__init__(map(uncompressed, progress(originals, "Opening", unit=" shards")))
        self.originals = [path.absolute() for path in originals]
        self.root = folder.absolute() if folder else Path(os.path.commonpath([path.parent for path in self.originals]))
        files = list(Folder(folder, None)) if folder else self._nearby()
        own = OwnFiles()
        for entry in files:
            own.notice(entry)
        self.beside = [entry for entry in files if entry.name not in own and _is_metadata(entry)]

    def _nearby(self) -> list[Entry]:
        found = []
        for folder in sorted({path.parent for path in self.originals}):
            for path in sorted([*folder.iterdir(), *folder.glob("metadata/*")]):
                if path.is_file() and not path.name.lower().endswith(SUFFIXES):
                    found.append(replace(file_entry(path), name=path.relative_to(self.root).as_posix()))
        return found


def _is_metadata(entry: Entry) -> bool:
    """Whether it may describe pictures, unlike the statistics and indexes that tools leave beside shards."""
    if entry.hidden or not entry.opener or not entry.size:
        return False
    if entry.name.lower().endswith(parquet.SUFFIX) and not importlib.util.find_spec("pyarrow"):
        log.warning(f"Any tags and ratings in {entry.name} are not read. To read them: pip install pyarrow")
        return False
    if tag_files.is_table(entry.name):
        return True
    try:
        head = list(itertools.islice(dumps.records(entry), _PROBED)) if dumps.may_hold_posts(entry) else []
    except Unusable:
        return dumps.ratings_mentioned(entry) > 0
    rated = (posts.is_post(record) or ratings.of_record(record) != "unrated" for record in head)
    return any(rated) or any(tag_files.may_list_pictures(entry.name, record) for record in head)


def locate(source: Path) -> Shards | Path:
    """The shards that a folder, a tar, a glob or a brace pattern names; or else the folder or archive to pack."""
    if source.is_dir():
        return _in_folder(source)
    if source.exists():
        return Shards([source]) if _is_shard(source) else source
    try:
        patterns = list(braceexpand(source.as_posix()))
    except ValueError:  # unbalanced braces are part of the name
        patterns = [str(source)]
    tars: list[Path] = []
    for pattern in patterns:
        matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207
        if not matches:
            raise UserError(f"{pattern} does not exist. Name a dataset, a folder of pictures or WebDataset shards.")
        tars += map(Path, matches)
    if others := [path for path in tars if path.name.lower().endswith((".zip", ".cbz", parquet.SUFFIX))]:
        raise UserError(f"{others[0]} is not a WebDataset shard. Name its folder, in place of {source.name}.")
    return Shards(tars)


def _in_folder(folder: Path) -> Shards | Path:
    entries = [entry for entry in Folder(folder, None) if not entry.hidden]
    archives = [entry.name for entry in entries if is_archive(entry.name) and "/." not in f"/{entry.name}"]
    if not archives:
        return folder
    own = OwnFiles()
    for entry in entries:
        own.notice(entry)
    loose = [entry.name for entry in entries if entry.name.lower().endswith(SUFFIXES) and entry.name not in own]
    tars = sorted(folder / name for name in archives if name.lower().endswith(TARS))
    if loose:
        tars = sorted(set(tars) - {folder / name for name in archives if name in own})
        described = {tag_files.described_by(entry.name) for entry in entries if tag_files.holds_tags(entry.name)}
        tagged = any({name, posixpath.splitext(name)[0]} & described for name in loose)
        named = len(loose) <= _MOST_PREVIEWS and all(PREVIEW.fullmatch(Path(name).stem.lower()) for name in loose)
        if tagged or not tars or not (named or (len(loose) == 1 and all(map(_is_shard, tars)))):
            return folder
        log.info(f"Reading the shards in {folder}, and taking {', '.join(loose)} for a preview of them.")
    elif len(archives) == 1 and not (tars and (_is_numbered(tars[0]) or _is_shard(tars[0]))):
        alone = not any(tag_files.holds_tags(entry.name) or dumps.may_hold_posts(entry) for entry in entries)
        return folder / archives[0] if alone else folder
    elif len(tars) < len(archives) and not any(map(_is_shard, tars)):
        return folder
    return Shards(tars, folder) if tars else folder


def _is_numbered(path: Path) -> bool:
    return bool(_NUMBERED.fullmatch(path.name.lower().rpartition(".t")[0]))


def _is_shard(path: Path) -> bool:
    """Any tar of a.png and a.txt is valid WebDataset, so a shard must also be numbered, or have webdataset's marks."""
    try:
        with tarfile.open(path) as tar:
            members = [member for member in itertools.islice(tar, _PROBED) if member.isfile()]
    except READ_ERRORS:
        return False
    names = [member.name.lower() for member in members]
    if any(tag_files.is_table(name) for name in names):
        return False
    written_by_library = any(member.uname == _WEBDATASET_OWNER for member in members)
    return _is_numbered(path) or written_by_library or any(name.endswith(_WEBDATASET_ONLY) for name in names)
