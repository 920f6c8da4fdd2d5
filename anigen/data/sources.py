"""The files of a folder, a tar or a zip. Nothing is ever extracted."""

import functools
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from anigen.data.images import Unusable
from anigen.errors import UserError

MAX_FILE_BYTES = 512 * 2**20
_READ_ERRORS = (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # relative to the source, with forward slashes
    size: int
    stamp: object  # changes when the content does
    reader: Callable[[], bytes] | None  # None for anything but a regular file

    @property
    def hidden(self) -> bool:
        *folders, name = self.name.split("/")
        return name.startswith("._") or any(part.startswith(".") or part == "__MACOSX" for part in folders)

    def read(self) -> bytes:
        if self.hidden:
            raise Unusable("hidden system file")
        if self.reader is None:
            raise Unusable("not a regular file")
        if self.size > MAX_FILE_BYTES:
            raise Unusable(f"too large: over {MAX_FILE_BYTES // 2**20} MB")
        try:
            return self.reader()
        except _READ_ERRORS as error:
            raise Unusable(f"unreadable: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def open_source(path: Path, skip: Path | None = None) -> Iterator[list[Entry]]:
    """Every file, in the order that is quickest to read. A folder's listing leaves out the folder `skip`."""
    if path.is_dir():
        yield list(_walk(path, path, {skip.resolve()} if skip else set()))
    elif not path.exists():
        raise UserError(f"{path} does not exist. Give a folder, a tar or a zip of pictures.")
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            yield [_tar_entry(tar, member) for member in tar_members(tar) if not member.isdir()]
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield [
                Entry(_clean(info.filename), info.file_size, info.CRC, functools.partial(archive.read, info))
                for info in archive.infolist()
                if not info.is_dir()
            ]
    else:
        raise UserError(f"{path} is not a folder, nor a whole tar or zip. Give one of those.")


def file_entry(path: Path) -> Entry:
    """One file outside any source."""
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    return Entry(path.name, path.stat().st_size, path.stat().st_mtime_ns, path.read_bytes)


def tar_members(tar: tarfile.TarFile) -> list[tarfile.TarInfo]:
    """All members. tarfile alone would read an archive that is cut between two members as a shorter one."""
    try:
        members = tar.getmembers()
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE):
            return members
    except _READ_ERRORS:
        pass
    raise UserError(f"{tar.name!s} is truncated or damaged. Copy or download it again.")


def _tar_entry(tar: tarfile.TarFile, member: tarfile.TarInfo) -> Entry:
    def read() -> bytes:
        try:
            file = tar.extractfile(member)
        except KeyError:
            file = None
        if file is None:
            raise Unusable("a link to nothing")
        return file.read()

    regular = member.isfile() or member.islnk()
    return Entry(_clean(member.name), member.size, member.mtime, read if regular else None)


def _clean(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))


def _walk(root: Path, folder: Path, visited: set[Path]) -> Iterator[Entry]:
    """Follows links, entering each folder once."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
    for item in sorted(os.scandir(folder), key=lambda item: item.name):
        if item.is_dir():
            yield from _walk(root, Path(item), visited)
        else:
            status = item.stat(follow_symlinks=item.is_file())
            reader = Path(item).read_bytes if stat.S_ISREG(status.st_mode) else None
            yield Entry(prefix + item.name, status.st_size, status.st_mtime_ns, reader)
