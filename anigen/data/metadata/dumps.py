"""Streaming the posts in JSON or parquet: one a line, as in Danbooru's dumps; a list; or one after another."""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from anigen.data import parquet
from anigen.data.containers import MAX_FILE_BYTES, READ_ERRORS, Entry
from anigen.data.imaging.images import Unusable
from anigen.data.metadata import tag_files
from anigen.data.metadata.fields import Fields
from anigen.data.metadata.posts import Record

_DECOMPRESS: dict[str, Callable[..., Any]] = {"gz": gzip.open, "xz": lzma.open, "bz2": bz2.open}


def may_hold_posts(entry: Entry) -> bool:
    """The files of the oldest dumps are named by digits alone."""
    name = entry.name.rpartition("/")[2].lower()
    return not entry.hidden and bool(
        re.fullmatch(r".*\.(json|jsonl|ndjson)(\.gz|\.xz|\.bz2)?|.*\.parquet|\d{12,}", name)
    )


def records(entry: Entry) -> Iterator[Record]:
    """Raises `Unusable` at the first that cannot be read."""
    try:
        if entry.name.lower().endswith(parquet.SUFFIX):
            with entry.open() as table:
                yield from map(tag_files.normalised, parquet.Parquet(table).rows())
            return
        with entry.open() as raw, _DECOMPRESS.get(entry.name.rpartition(".")[2], io.BufferedReader)(raw) as file:
            for value in _values(file):
                yield from (tag_files.unwrapped(tag_files.normalised(each)) for each in _listed(value))
    except READ_ERRORS as error:
        raise Unusable(f"it is damaged or truncated ({error})") from None


def ratings_mentioned(entry: Entry) -> int:
    """Near the start of a file that cannot be parsed, in any encoding."""
    with contextlib.suppress(Unusable, *READ_ERRORS), entry.open() as file:
        return file.read(2**20).replace(b"\0", b"").count(b'"rating"')
    return 0


def _listed(value: Any) -> list[Fields]:
    """Some APIs wrap their list of posts, and kohya's metadata has each picture's record under its name."""
    if isinstance(value, dict):
        wrapped = [value[name] for name in ("posts", "post") if isinstance(value.get(name), list)]
        if wrapped and "id" not in value:
            value = wrapped[0]
        elif value and all(isinstance(each, dict) and "id" not in each for each in value.values()):
            value = [{"file": name} | each for name, each in value.items()]
        else:
            value = [value]
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _values(file: IO[bytes]) -> Iterator[Any]:
    lines = ((number, line) for number, line in enumerate(iter(lambda: file.readline(MAX_FILE_BYTES), b""), 1))
    lines = ((number, line) for number, line in lines if line.strip())
    for number, first in itertools.islice(lines, 1):
        if not first.rstrip().endswith((b"}", b"]")):  # indented over many lines
            yield from tag_files.json_values(tag_files.decode(first + file.read(MAX_FILE_BYTES)))
            return
        yield from tag_files.json_values(tag_files.decode(first), f"line {number}")
    yield from (tag_files.parse_json(line, f"line {number}") for number, line in lines)
