"""The files in a tar, a zip or a parquet file. `CONTAINERS` lists the kinds. No member's name reaches the disk."""

import functools
import importlib
import io
import logging
import lzma
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from anigen.data import parquet
from anigen.data.imaging.images import Unusable
from anigen.runtime.errors import UserError
from anigen.runtime.files import cache_folder

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 512 * 2**20
READ_ERRORS: tuple[type[Exception], ...] = OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile
READ_ERRORS += zlib.error, lzma.LZMAError
with suppress(ImportError):  # before Python 3.14
    READ_ERRORS += (importlib.import_module("compression.zstd").ZstdError,)
_UNLISTABLE: tuple[type[Exception], ...] = Unusable, *READ_ERRORS
_UTF8_NAMES = 0x800  # a zip member's flag
_UNREAD = ".rar", ".cbr", ".7z", ".cb7"


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # relative to the source, with forward slashes
    size: int
    stamp: object  # changes when the content does, and sometimes when it does not
    opener: Callable[[], IO[bytes]] | None  # None for anything but a regular file
    offset: int = 0  # of its bytes in a tar, or its row in a parquet file
    fault: str = ""  # why it is not read

    @property
    def hidden(self) -> bool:
        *folders, name = self.name.split("/")
        # waifuc keeps the metadata of _a.png in ._a_meta.json, which is no resource fork.
        fork = name.startswith("._") and (name.startswith("._.") or not name.endswith("_meta.json"))
        return fork or any(part.startswith(".") or part == "__MACOSX" for part in folders)

    def open(self) -> IO[bytes]:
        if self.hidden:
            raise Unusable("hidden system file")
        if self.opener is None:
            raise Unusable(self.fault or "not a regular file")
        return self.opener()

    def read(self) -> bytes:
        if self.size > MAX_FILE_BYTES:
            raise Unusable(f"too large: over {MAX_FILE_BYTES // 2**20} MB")
        try:
            with self.open() as file:
                return file.read()
        except READ_ERRORS as error:
            raise Unusable(f"unreadable: {getattr(error, 'strerror', None) or error}") from None


class Damaged(UserError):
    """A container that cannot be listed."""


@contextmanager
def _open_tar(path: Path, in_folder_order: bool) -> Iterator[list[Entry]]:
    with tarfile.open(path) as tar, ExitStack() as cleanup:
        reader = TarReader(tar, file_stamp(path.stat()))  # a tar has no checksums of its members
        stored = reader.entries()
        entries = sorted(stored, key=_folder_order) if in_folder_order else stored
        offsets = [entry.offset for entry in entries if entry.opener]
        if not isinstance(tar.fileobj, io.BufferedReader) and in_folder_order and offsets != sorted(offsets):
            reader.spool_when_needed(cleanup)
        yield entries


@contextmanager
def _open_zip(path: Path, _: bool) -> Iterator[list[Entry]]:
    with zipfile.ZipFile(path) as archive:
        members = {_clean(_zip_name(info, path)): info for info in archive.infolist() if not info.is_dir()}
        entries = [
            Entry(name, info.file_size, (info.CRC, info.date_time), functools.partial(archive.open, info))
            for name, info in members.items()
        ]
        yield sorted(entries, key=_folder_order)


@contextmanager
def _open_parquet(path: Path, _: bool) -> Iterator[list[Entry]]:
    """As a folder of pictures with a metadata.jsonl, but in the order of its rows, in which alone it reads fast."""
    with closing(parquet.Parquet(path)) as file:
        if not file.column:
            raise Damaged(f"{path} has no column of pictures. If it describes some, name it with tags= or metadata=.")
        if file.other_pictures:
            _say_once(logging.INFO, f"Taking the column {file.column}, and not {', '.join(file.other_pictures)}.")
        (names, table), stamp = file.as_folder(), file_stamp(status := path.stat())
        size = status.st_size // max(len(names), 1)  # a picture's own is known only once it is read
        pictures = [
            Entry(name, min(size, MAX_FILE_BYTES), stamp, functools.partial(file.picture, row), row)
            for row, name in enumerate(names)
        ]
        described = Entry("metadata.jsonl", len(table), stamp, functools.partial(io.BytesIO, table))
        yield [described, *pictures] if pictures else []


class Container(NamedTuple):
    suffixes: tuple[str, ...]  # by which one is known within a folder
    recognises: Callable[[Path], bool]  # one that is named as the source may be called anything
    open: Callable[[Path, bool], AbstractContextManager[list[Entry]]]


TARS = ".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.bz2", ".tbz2", ".tar.zst"
CONTAINERS = (  # docs/datasets.md lists them
    Container((parquet.SUFFIX,), lambda path: path.suffix.lower() == parquet.SUFFIX, _open_parquet),
    Container((*TARS, ".cbt"), tarfile.is_tarfile, _open_tar),
    Container((".zip", ".cbz"), zipfile.is_zipfile, _open_zip),
)
_ARCHIVES = (*(suffix for each in CONTAINERS for suffix in each.suffixes if suffix != parquet.SUFFIX), *_UNREAD)
_CONTAINED = re.compile(f"(?:{'|'.join(map(re.escape, (*_ARCHIVES, parquet.SUFFIX)))})/", re.IGNORECASE)


@contextmanager
def open_container(path: Path, in_folder_order: bool) -> Iterator[list[Entry]]:
    if not path.exists():
        named = not path.is_absolute() and len(path.parts) == 2 and not path.parent.exists()
        hint = f" For a dataset on the Hugging Face Hub, write hf://datasets/{path.as_posix()}." if named else ""
        raise UserError(f"{path} does not exist. Give a folder, a tar, a zip or a parquet file of pictures.{hint}")
    with ExitStack() as stack:
        try:
            if not (container := next((each for each in CONTAINERS if each.recognises(path)), None)):
                if path.name.lower().endswith(_UNREAD):
                    raise Damaged(f"{path} is a kind of archive that anigen does not read. Extract it first.")
                raise Damaged(f"{path} is not a folder, nor a whole tar, zip or parquet file. Give one of those.")
            entries = stack.enter_context(container.open(path, in_folder_order))
        except _UNLISTABLE as error:
            raise Damaged(f"{path} is truncated or damaged: {error}. Copy or download it again.") from None
        yield entries


def is_archive(name: str) -> bool:
    return name.lower().endswith(_ARCHIVES)


def is_container(entry: Entry) -> bool:
    """An archive, or a parquet file that is not just a table."""
    if entry.hidden or "/." in f"/{entry.name}" or not entry.opener:
        return False
    if not entry.name.lower().endswith(parquet.SUFFIX):
        return is_archive(entry.name)
    with suppress(Unusable, *READ_ERRORS), entry.open() as file:
        return parquet.Parquet(file).column is not None
    return not entry.name.lower().endswith(f"metadata{parquet.SUFFIX}")  # to be reported as the damaged one that it is


def contained(name: str) -> list[str]:
    """ch1.cbz/001.jpg as [ch1, 001.jpg]. The name of a file in no container stays whole."""
    return _CONTAINED.split(name, maxsplit=1)


def file_stamp(status: os.stat_result) -> tuple[int, int, int]:
    """Copying and editing tools can keep a file's size and modification time, but not its change time and inode."""
    return status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def tar_members(tar: tarfile.TarFile) -> list[tarfile.TarInfo]:
    """All members. tarfile alone would read an archive that is cut between two members as a shorter one."""
    try:
        members = tar.getmembers()
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE):
            return members
    except READ_ERRORS:
        pass
    raise Damaged(f"{tar.name!s} is truncated or damaged. Copy or download it again.")


class TarReader:
    """A tar's files as extracting it would leave them: the last of each name, and links followed within it."""

    def __init__(self, tar: tarfile.TarFile, stamp: object = None) -> None:
        self._tar, self._stamp = tar, stamp
        self.members = {_clean(member.name): member for member in tar_members(tar) if not member.isdir()}
        self._cleanup: ExitStack | None = None
        self._spool: IO[bytes] | None = None
        self._spooled: dict[int, int] = {}  # each member's offset in the spool, by its offset in the tar
        self._reached = -1

    def entries(self) -> list[Entry]:
        """In the order in which they are stored."""
        entries = []
        for name, member in sorted(self.members.items(), key=lambda item: item[1].offset):
            folder = posixpath.dirname(name) if member.issym() else ""
            linked = posixpath.normpath(posixpath.join(folder, member.linkname)) if member.linkname else name
            file = self.members.get(linked, member)
            opener = functools.partial(self._open, file) if file.isfile() else None
            entries.append(Entry(name, file.size, self._stamp, opener, file.offset_data))
        return entries

    def spool_when_needed(self, cleanup: ExitStack) -> None:
        """Each step back in a compressed tar decompresses it from its start. So at the first, decompress it once."""
        self._cleanup = cleanup

    def _open(self, member: tarfile.TarInfo) -> IO[bytes]:
        if self._cleanup and not self._spool and member.offset <= self._reached:
            self._spool = self._fill_spool(self._cleanup)
        self._reached = member.offset
        if self._spool and member.offset in self._spooled:
            self._spool.seek(self._spooled[member.offset])
            return io.BytesIO(self._spool.read(member.size))
        return self._extract(member)

    def _extract(self, member: tarfile.TarInfo) -> IO[bytes]:
        file = self._tar.extractfile(member)
        assert file
        return file

    def _fill_spool(self, cleanup: ExitStack) -> IO[bytes]:
        """A file without a name, which the system removes even if this process is killed."""
        folder = cache_folder()  # the temporary folder may be in memory
        try:
            folder.mkdir(parents=True, exist_ok=True)
            spool = cleanup.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
            for member in sorted(self.members.values(), key=lambda member: member.offset):
                if member.isfile() and member.size <= MAX_FILE_BYTES:
                    self._spooled[member.offset] = spool.tell()
                    shutil.copyfileobj(self._extract(member), spool)
            spool.flush()
        except OSError as error:
            raise UserError(
                f"Cannot decompress {self._tar.name!s} into {folder}: {error}. Make room there, or set ANIGEN_CACHE."
            ) from None
        return spool


def _folder_order(entry: Entry) -> list[tuple[bool, str]]:
    """The order of a folder's listing."""
    *folders, name = entry.name.split("/")
    return [*((True, folder) for folder in folders), (False, name)]


def _zip_name(info: zipfile.ZipInfo, archive: Path) -> str:
    """The zip tools of macOS and Linux write UTF-8 without saying so, and those of Windows the local code page."""
    if info.flag_bits & _UTF8_NAMES or info.filename.isascii() or info.filename != _slashed(info.orig_filename):
        return info.filename  # the last of those has a second name, in Unicode
    stored = info.orig_filename.encode("cp437")
    with suppress(UnicodeError):
        return stored.decode()
    remedy = "Set ANIGEN_ZIP_ENCODING to cp932 for Japanese, gbk or big5 for Chinese, cp949 for Korean, or cp437."
    if not (encoding := os.environ.get("ANIGEN_ZIP_ENCODING")):
        _say_once(logging.WARNING, f"The names in {archive} are not UTF-8, so a table may not match them. {remedy}")
        return info.filename
    try:
        return stored.decode(encoding)
    except (LookupError, UnicodeError):
        raise UserError(f"The names in {archive} are not in ANIGEN_ZIP_ENCODING={encoding}. {remedy}") from None


def _slashed(name: str) -> str:
    return name.replace(os.sep, "/")


@functools.lru_cache(maxsize=16)
def _say_once(level: int, message: str) -> None:
    log.log(level, message)


def _clean(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))
