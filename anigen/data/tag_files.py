"""Reading the files that hold tags: one picture's .txt or .json, and tables of many pictures."""

import csv
import functools
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anigen.data import tags
from anigen.data.images import SUFFIXES, Unusable

SIDECARS = (".txt", ".json")
FILE_FIELDS = ("file name", "filename", "file", "image", "path", "image path", "file path", "name", "id")
TAG_FIELDS = ("tags", "tag string", "tag", "labels", "text", "caption", "prompt")
# Boxes around objects come in the same kinds of file, and are not tags.
BOX_FIELDS = ("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax")
YOLO_LINE = re.compile(r"\s*\d+(?:\.0)?(?:[ \t]+-?[\d.]+(?:e-?\d+)?){4,}[ \t]*(?:[\r\n]|$)")
MAX_SIDECAR_BYTES, MAX_TAGS = 16 * 2**20, 10_000
_HEADER_WITHIN = 30  # rows; titles and notes may come before the header


@dataclass(frozen=True)
class Table:
    rows: list[tuple[str, list[str], dict[str, Any]]]  # a picture's name as written, its tags, and the whole row
    columns: list[str]  # where the tags came from


BOXES = Table([], [])  # stands for a table of boxes


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv", "metadata.jsonl"))


def holds_tags(name: str) -> bool:
    return name.lower().endswith(SIDECARS) or is_table(name)


def read_sidecar(name: str, data: bytes) -> tuple[list[str], dict[str, Any]]:
    """Its tags and, if it is JSON, all its fields."""
    if len(data) > MAX_SIDECAR_BYTES:
        raise Unusable(f"it is over {MAX_SIDECAR_BYTES // 2**20} MB")
    text = decode(data)
    if name.lower().endswith(".txt"):
        return [] if YOLO_LINE.match(text) else _limited(tags.split(text)), {}
    record = _record(text)
    return _limited(record_tags(record)), record


def _limited(found: list[str]) -> list[str]:
    if len(found) > MAX_TAGS:
        raise Unusable(f"it gives one picture over {MAX_TAGS:,} tags")
    return found


def record_tags(record: Mapping[str, Any], fields: Sequence[str] = TAG_FIELDS) -> list[str]:
    return next((_field_tags(record, field) for field in fields if record.get(field)), [])


def read_table(name: str, data: bytes, columns: Sequence[str] = ()) -> Table | None:
    """A CSV or JSON Lines table, or None if it names no pictures.

    Tags come from `columns`, else from a column with a name such as `tags`, else from every column of words.
    """
    text = decode(data)
    records = _jsonl_records(text) if name.lower().endswith(".jsonl") else csv_records(text)
    fields = list(dict.fromkeys(field for record in records for field in record))
    naming = [field for field in FILE_FIELDS if any(record.get(field) not in (None, "") for record in records)]
    boxes = any(set(box) <= set(fields) for box in BOX_FIELDS) and not set(fields) & set(TAG_FIELDS)
    if boxes and not any(columns):
        return BOXES
    if not naming:
        return None
    chosen = tags.unique(columns) or [field for field in TAG_FIELDS if field in fields][:1]
    if missing := [column for column in chosen if column not in fields]:
        raise Unusable(f"it has no column {missing[0]}, only {', '.join(fields)}")
    chosen = chosen or [
        field
        for field in fields
        if field not in (*FILE_FIELDS, "rating", "md5") and any(_is_words(record.get(field)) for record in records)
    ]
    rows = [
        (str(record[naming[0]]), _limited([tag for field in chosen for tag in _field_tags(record, field)]), record)
        for record in records
        if record.get(naming[0]) not in (None, "")
    ]
    return Table(rows, chosen)


def decode(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise Unusable("it is not UTF-8 text; save it as UTF-8")
    return text


def _field_tags(record: Mapping[str, Any], field: str) -> list[str]:
    value = record.get(field)
    spaced = field.startswith("tag string") and isinstance(value, str) and "," not in value  # Danbooru's own
    return _tags(str(value).split() if spaced else value)


def _tags(value: object) -> list[str]:
    if isinstance(value, dict):
        return _tags(value["name"] if "name" in value else list(value.values()))
    if isinstance(value, list):
        return tags.unique(tag for item in value for tag in (item.split(",") if isinstance(item, str) else _tags(item)))
    text = "" if value is None else str(value)
    if re.fullmatch(r"""\[(['"].*['"])?\]""", text):  # a list, as pandas writes one into a cell
        return tags.unique(match[1] for match in re.findall(r"""(['"])(.*?)\1(?=,|\]$)""", text))
    return tags.split(text)


def _is_words(value: object) -> bool:
    """Whether a cell could be tags, unlike a score, a date or a link."""
    if isinstance(value, str):
        return "://" not in value and any(character.isalpha() for character in value)
    return isinstance(value, list) and any(map(_is_words, value))


def parse_json(text: str | bytes, where: str = "it") -> Any:
    try:
        return json.loads(decode(text) if isinstance(text, bytes) else text)
    except json.JSONDecodeError as error:
        raise Unusable(f"{where} is not valid JSON ({error.msg})") from None


_field = functools.lru_cache(maxsize=1024)(tags.normalise)


def normalised(record: Mapping[str, Any]) -> dict[str, Any]:
    return {_field(field): value for field, value in record.items()}


def _record(text: str, where: str = "it") -> dict[str, Any]:
    if not isinstance(record := parse_json(text, where), dict):
        raise Unusable(f"{where} is not a JSON object")
    return normalised(record)


def _jsonl_records(text: str) -> list[dict[str, Any]]:
    lines = enumerate(io.StringIO(text, newline=None), 1)
    return [_record(line, f"line {number}") for number, line in lines if line.strip()]


def csv_records(text: str, naming: Sequence[str] = FILE_FIELDS) -> list[dict[str, Any]]:
    """The delimiter is the one under which a header, or failing that a picture's name, comes first."""
    lines = io.StringIO(text, newline="").readlines()
    starts = [(*found, mark) for mark in ",;\t|" if (found := _find_header(lines[:_HEADER_WITHIN], mark, naming))]
    if not starts:
        return []
    _, start, header, delimiter = min(starts, key=lambda start: start[0])
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=delimiter != "\t")
    try:
        rows = [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise Unusable(f"line {start + reader.line_num} has a stray or unclosed quote ({error})") from None
    # Cells beyond the header are tags whose commas were not quoted.
    last = len(header) - 1
    return [dict(zip(header, [*row[:last], ",".join(filter(None, row[last:]))], strict=False)) for row in rows]


def _find_header(lines: list[str], delimiter: str, naming: Sequence[str]) -> tuple[int, int, list[str]] | None:
    """The line that gave it away, the line on which the data starts, and the columns' names."""
    above: list[str] = []
    for number, line in enumerate(lines):
        row = [tags.normalise(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        if sum(map(bool, row)) < 2:
            continue
        if set(row) & set(naming):
            return number, number + 1, _column_names(row)
        for column, cell in enumerate(row):
            if cell.endswith(SUFFIXES):
                header = _column_names(above if len(above) > column else [""] * len(row))
                header[column] = "file"
                return number, number, header
        above = row
    return None


def _column_names(row: list[str]) -> list[str]:
    """Distinct names, less the empty cells that spreadsheets add at the end of a header."""
    while any(row) and not row[-1]:
        row = row[:-1]
    return [name if name and row.count(name) == 1 else f"column {i + 1}" for i, name in enumerate(row)]
