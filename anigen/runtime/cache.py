"""The user's cache, kept within ANIGEN_CACHE_GB by dropping the entries that were used longest ago.

An entry is a folder. Only one that `entry` has marked is ever dropped, and never while a process that used it lives.

    <kind>/<key>/.anigen-users/<process>    the mark, whose time is that of the last use
    .anigen-processes/<process>             locked for as long as that process lives
"""

import contextlib
import logging
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from anigen.runtime.errors import UserError
from anigen.runtime.files import cache_folder, locked

log = logging.getLogger(__name__)

_USERS, _PROCESSES, _DROPPED = ".anigen-users", ".anigen-processes", ".anigen-dropped-"
_DEFAULT_GB = 20
_COMPILED_SHARE = 0.25  # of the bound
_TOKEN = uuid.uuid4().hex
_alive: dict[Path, filelock.BaseFileLock] = {}  # this process's lock in each cache that it has used


@contextlib.contextmanager
def entry(kind: str, key: str) -> Iterator[Path]:
    """The folder of that entry, of which this block is the only writer. It can be read until the process ends."""
    bound, folder = _bound(), cache_folder(kind, key)
    _use(folder)
    with locked(folder, wait=True):
        before = _size(folder)
        yield folder
        grew = _size(folder) > before
    if grew:
        _trim(bound)


def use_compiled() -> None:
    """Call before compiling. Torch only ever adds to its cache, so that starts afresh once it is too large."""
    folder = cache_folder("compiled")
    if os.environ.get("TORCHINDUCTOR_CACHE_DIR") == str(folder):
        if (folder / _USERS).is_dir() and _size(folder) > _COMPILED_SHARE * _bound():
            _drop(folder)
        _use(folder)


def _bound() -> float:
    given = os.environ.get("ANIGEN_CACHE_GB") or _DEFAULT_GB
    with contextlib.suppress(ValueError):
        if 0 <= float(given) <= math.inf:
            return float(given) * 1e9
    raise UserError(f"ANIGEN_CACHE_GB={given} must be a number of gigabytes, or inf.")


def _process() -> str:
    """Forks share the token, and machines that share the cache may share the number."""
    return f"{_TOKEN}-{os.getpid()}"


def _use(folder: Path) -> None:
    with locked(processes := cache_folder(_PROCESSES), wait=True):
        own = processes.absolute() / _process()
        if own not in _alive or not own.exists():
            _alive[own] = filelock.FileLock(own, thread_local=False)
            _alive[own].acquire()
        (folder / _USERS).mkdir(parents=True, exist_ok=True)
        (folder / _USERS / _process()).touch()
        _users(folder)
        os.utime(folder / _USERS)


def _users(folder: Path) -> list[Path]:
    """The marks of living processes. The others are removed."""
    for mark in (folder / _USERS).iterdir():
        if mark.name != _process():
            with contextlib.suppress(OSError):  # which includes a lock that is held, and another account's files
                filelock.FileLock(lock := cache_folder(_PROCESSES, mark.name)).acquire(blocking=False).lock.release()
                lock.unlink(missing_ok=True)
                mark.unlink()
    return list((folder / _USERS).iterdir())


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in folder.walk():
        for name in names:
            with contextlib.suppress(OSError):
                total += (parent / name).lstat().st_size
    return total


def _trim(bound: float) -> None:
    root, used = cache_folder(), dict[Path, float]()
    for mark in (*root.glob(f"*/*/{_USERS}"), root / "compiled" / _USERS):
        with contextlib.suppress(OSError):
            if not mark.parent.is_symlink() and not mark.parent.name.startswith(_DROPPED):
                used[mark.parent] = mark.stat().st_mtime
    sizes = {folder: _size(folder) for folder in sorted(used, key=used.__getitem__)}
    excess = sum(sizes.values()) - bound
    for folder, size in sizes.items():
        if excess > 0 and _drop(folder):
            excess -= size
            log.info(f"Dropped {folder} ({size / 1e9:.1f} GB) to stay within ANIGEN_CACHE_GB={bound / 1e9:g}.")


def _drop(folder: Path) -> bool:
    """It is renamed first, so that a kill leaves no half of an entry to be read."""
    try:
        with locked(cache_folder(_PROCESSES), wait=True):
            if _users(folder):
                return False
            folder.rename(folder.with_name(_DROPPED + uuid.uuid4().hex))
    except OSError:  # another process has dropped it, or has a file of it open on Windows
        return False
    for each in folder.parent.glob(f"{_DROPPED}*"):
        shutil.rmtree(each, ignore_errors=True)
    return True
