"""The files of a source: a folder, a container, a folder of containers, or a dataset on the Hub."""

import fnmatch
import functools
import io
import logging
import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from anigen.data import hub
from anigen.data.containers import (
    READ_ERRORS,
    Damaged,
    Entry,
    file_stamp,
    is_archive,
    is_container,
    open_container,
    tar_members,
)
from anigen.data.imaging.images import SUFFIXES, Unusable
from anigen.runtime.errors import UserError

__all__ = ["READ_ERRORS", "Entry", "file_stamp", "is_archive", "tar_members"]  # besides what is defined here

log = logging.getLogger(__name__)

PREVIEW = re.compile(  # the name, without its extension, of a picture that only shows what archives or shards hold
    r".*(preview|teaser|banner|montage|overview).*|cover|folder|poster|thumb(nail)?|logo|grid|samples?|examples?"
)
_OPEN_AT_ONCE = 8  # containers of one folder


@dataclass(frozen=True)
class Folder:
    """Its files, listed anew for each pass and a subfolder at a time."""

    path: Path
    skip: Path | None

    def __iter__(self) -> Iterator[Entry]:
        return _walk(self.path, self.path, {self.skip.resolve()} if self.skip else set())


@contextmanager
def open_source(path: Path, skip: Path | None = None) -> Iterator[list[Entry]]:
    """Every file, in one order for folders and archives. A folder's listing leaves out the folder `skip`."""
    with stream_source(path, skip) as entries:
        yield list(entries)


@contextmanager
def stream_source(path: Path, skip: Path | None = None) -> Iterator[Iterable[Entry]]:
    """`open_source`, without holding the whole listing of a folder of loose pictures."""
    files: Iterable[Entry]
    if hub.is_address(path):
        address, (path, part) = path, hub.download(path)
        wanted = re.compile(f"{fnmatch.translate(part)}|{fnmatch.translate(f'{part}/*')}")
        if not (files := [entry for entry in Folder(path, None) if wanted.match(entry.name)]):
            raise UserError(f"{address.parts[3]} has no file in {part}. Name one of its folders, or leave that out.")
    elif path.is_dir():
        files = Folder(path, skip)
    else:
        with open_container(path, in_folder_order=True) as entries:
            yield entries
        return
    card = _card(path)
    if _has_loose_pictures(files, card) or not any(map(is_container, files)):
        yield files
        return
    with closing(Shelf()) as shelf:
        yield [member for entry in files for member in _unpacked(shelf, path, entry, card)]


def _card(folder: Path) -> str:
    """The text of a dataset's README, whose illustrations are no part of it."""
    with suppress(OSError):
        return (folder / "README.md").read_text("utf-8", errors="replace")
    return ""


def _has_loose_pictures(files: Iterable[Entry], card: str) -> bool:
    """Beside those, an archive is likely to be a backup of them."""
    previews, others = set(), set()
    for entry in files:
        stem = posixpath.splitext(entry.name)[0]
        if not entry.name.lower().endswith(SUFFIXES):
            others.add(stem)
        elif _is_preview(entry, card):
            previews |= {stem, entry.name}
        elif not entry.hidden:
            return True
    return not previews.isdisjoint(others)  # a caption shows that it is meant to be trained on


def _is_preview(entry: Entry, card: str) -> bool:
    stem, suffix = posixpath.splitext(posixpath.basename(entry.name).lower())
    return suffix in SUFFIXES and bool(PREVIEW.fullmatch(stem) or entry.name in card)


def _unpacked(shelf: "Shelf", folder: Path, entry: Entry, card: str) -> list[Entry]:
    """A container that is damaged costs only itself."""
    if _is_preview(entry, card):
        return [replace(entry, opener=None, fault="a preview of the archives beside it")]
    if not is_container(entry):
        return [entry]
    try:
        return shelf.entries(folder / entry.name, entry.name)
    except Damaged as error:
        log.warning(str(error))
        return [replace(entry, opener=None, fault=f"damaged: {str(error).replace(str(folder / entry.name), 'it')}")]


class Shelf:
    """The files of any number of containers, of which only the last few that were read are open."""

    def __init__(self, in_folder_order: bool = True) -> None:
        self._in_folder_order = in_folder_order
        self._open: dict[Path, tuple[ExitStack, dict[str, Entry]]] = {}

    def entries(self, path: Path, name: str) -> list[Entry]:
        """Each as `name`/its own name."""
        return [
            replace(entry, name=f"{name}/{member}", opener=entry.opener and functools.partial(self._read, path, member))
            for member, entry in self._members(path).items()
        ]

    def _read(self, path: Path, member: str) -> IO[bytes]:
        if not (entry := self._members(path).get(member)):
            raise Unusable("unreadable: its archive has changed")
        return entry.open()

    def _members(self, path: Path) -> dict[str, Entry]:
        if path not in self._open:
            if len(self._open) >= _OPEN_AT_ONCE:
                self._open.pop(next(iter(self._open)))[0].close()
            stack = ExitStack()
            entries = stack.enter_context(open_container(path, self._in_folder_order))
            self._open[path] = stack, {entry.name: entry for entry in entries}
        return self._open[path][1]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][0].close()


@contextmanager
def open_files(path: Path | None) -> Iterator[list[Entry]]:
    """One file, those of a folder or an archive, or none."""
    if path is None:
        yield []
    elif path.is_dir():
        yield list(Folder(path, None))
    elif is_archive(path.name):
        with open_container(path, in_folder_order=False) as entries:
            yield entries
    else:
        yield [file_entry(path)]


def file_entry(path: Path) -> Entry:
    """One file outside any source."""
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    return Entry(path.name, path.stat().st_size, file_stamp(path.stat()), functools.partial(io.FileIO, path))


def natural_order(name: str) -> list[tuple[int, str]]:
    """A key that sorts 2.png before 10.png."""
    return [(int(number or -1), text) for number, text in re.findall(r"([0-9]+)|([^0-9]+)", name.lower())]


def _walk(root: Path, folder: Path, visited: set[Path]) -> Iterator[Entry]:
    """Follows links, entering each folder once. A folder's own files come before its subfolders'."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
    for item in sorted(os.scandir(folder), key=lambda item: (item.is_dir(), item.name)):
        if item.is_dir():
            yield from _walk(root, Path(item), visited)
        else:
            status = Path(item).stat(follow_symlinks=item.is_file())  # on Windows, item.stat() has no inode
            opener = functools.partial(io.FileIO, item.path) if stat.S_ISREG(status.st_mode) else None
            yield Entry(prefix + item.name, status.st_size, file_stamp(status), opener)
