"""Reading the files that hold tags: one picture's own, and tables of many pictures. `DIALECTS` lists them."""

import contextlib
import csv
import functools
import io
import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anigen.data import parquet
from anigen.data.containers import contained
from anigen.data.imaging.images import SUFFIXES, Unusable
from anigen.data.metadata import captions, columns, fields, privacy, tags
from anigen.data.metadata.fields import CLASS_FIELDS, TAG_FIELDS, Fields

FILE_FIELDS = ("file name", "filename", "file", "image", "path", "image path", "file path", "name", "id")
# Boxes around objects come in the same kinds of file, and are not tags.
BOX_FIELDS = ("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax")
YOLO_LINE = re.compile(r"\s*\d+(?:\.0)?(?:[ \t]+-?[\d.]+(?:e-?\d+)?){4,}[ \t]*(?:[\r\n]|$)")
MAX_SIDECAR_BYTES, MAX_TAGS = 16 * 2**20, 10_000
_HEADER_WITHIN = 30  # rows; titles and notes may come before the header
_NAMING = (*FILE_FIELDS, "image id", "key", "md5")
_HYDRUS_SUFFIX = re.compile(r"\.(?:[^./]*[ _-])?(?:tags?|captions?)$", re.IGNORECASE)
_KEPT_APART = re.compile(r"(?<![^/])(?:meta|metadata|tags|captions?|prompts|texts?|txt|json)/", re.IGNORECASE)
_SPACE = re.compile(r"\s*")


class Sidecar(NamedTuple):
    """A file beside one picture, of the same name."""

    name: str
    suffixes: tuple[str, ...]
    read: Callable[[str], tuple[list[str], Fields]]  # its tags, and the fields in which to look for a rating


class Listing(NamedTuple):
    """A file about many pictures."""

    name: str
    suffixes: tuple[str, ...]
    parse: Callable[[bytes], Any]
    rows: Callable[[Any], list[Fields]] = list  # none, if what was parsed has another shape
    stands_in: bool = False  # it tags only the pictures that have no other tags


class Folders(NamedTuple):
    """A folder that is named for the class of its pictures."""

    name: str
    pattern: str  # of its path, with the class as a group


def _caption(text: str) -> tuple[list[str], Fields]:
    if YOLO_LINE.match(text):
        return [], {}
    text = captions.with_plain_scores(text)
    found = captions.read(privacy.scrubbed(text))
    hides = "::" in text or (" " in text and "," not in text)  # weights and spaces would hide a rating
    return found, {"text": text, "tags": found if hides else []}


def _class(text: str) -> tuple[list[str], Fields]:
    return fields.field_tags({"class": text.strip()}, "class"), {"text": text}


def _json(text: str) -> tuple[list[str], Fields]:
    value = parse_json(text)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0]  # an API's answer with one post
    if not isinstance(value, dict | list):
        raise Unusable("it is not a JSON object")
    record = unwrapped(normalised(value)) if isinstance(value, dict) else {"tags": value}
    return fields.all_tags(record), record


def _json_lines(data: bytes) -> list[Fields]:
    lines = enumerate(io.StringIO(decode(data), newline=None), 1)
    return [_record(line, f"line {number}") for number, line in lines if line.strip()]


def _json_whole(data: bytes) -> Any:
    values = list(json_values(decode(data)))
    return values[0] if len(values) == 1 else values


def _pairs(value: Any) -> list[Fields]:
    """{"labels": [["a.png", 3], ...]}. A vector is a class only if it is one-hot, unlike a camera's pose."""
    pairs = value.get("labels") if isinstance(value, dict) else None
    pairs = [pair for pair in pairs if isinstance(pair, list) and len(pair) == 2] if isinstance(pairs, list) else []
    one_hot = (isinstance(label, list) and label.count(0) + 1 == len(label) > 1 and 1 in label for _, label in pairs)
    if all(one_hot):
        pairs = [[file, label.index(1)] for file, label in pairs]
    return [{"file": file, "class": label} for file, label in pairs if isinstance(label, int | str)]


def _coco(value: Any) -> list[Fields]:
    """{"images": [{"id": 1, "file_name": "a.png"}], "annotations": [{"image_id": 1, "caption": ...}]}."""
    with contextlib.suppress(LookupError, TypeError):
        names = {image["id"]: image["file_name"] for image in value["images"]}
        return [{"file": names[each["image_id"]], "caption": each["caption"]} for each in value["annotations"]]
    return []


def _by_name(value: Any) -> list[Fields]:
    """{"a": {"tags": ..., "caption": ...}}, of which kohya trains on both; or {"a.png": "smile"}."""
    rows = []
    for name, each in value.items() if isinstance(value, dict) else ():
        if isinstance(each, dict) and _is_described(row := normalised(each)):
            both = [*fields.field_tags(row, "caption"), *fields.field_tags(row, "tags")]
            rows.append({"file": name} | row | ({"tags": both} if both else {}))
        elif name.lower().endswith(SUFFIXES) and _is_described(row := {"file": name, "labels": each}):
            rows.append(row)
    return rows


def _objects(value: Any) -> list[Fields]:
    """[{"file": "a.png", "tags": ...}, ...], perhaps as the one list in an object."""
    lists = [each for each in (value.values() if isinstance(value, dict) else [value]) if isinstance(each, list)]
    rows = [normalised(each) for each in lists[0] if isinstance(each, dict)] if len(lists) == 1 else []
    return rows if any(map(_is_described, rows)) else []


def _is_described(row: Fields) -> bool:
    """Whether it has tags or a class, and not boxes under the same name."""
    values = (row[name] for name in (*TAG_FIELDS, *CLASS_FIELDS) if name in row)
    return any(not isinstance(value, list) or not any(isinstance(each, dict) for each in value) for value in values)


DIALECTS = (  # docs/datasets.md lists them
    Sidecar("caption files", (".txt", ".caption", ".cap", ".tags", ".wd14"), _caption),
    Sidecar("WebDataset's class files", (".cls",), _class),
    Sidecar("JSON sidecars", (".json",), _json),
    Listing("a table", (".csv", ".tsv"), lambda data: csv_records(decode(data), _NAMING)),
    Listing("a table", (".jsonl", ".ndjson"), _json_lines),
    Listing("a table", (parquet.SUFFIX,), lambda data: map(normalised, parquet.Parquet(io.BytesIO(data)).rows())),
    Listing("NVIDIA's labels", (".json",), _json_whole, _pairs, stands_in=True),
    Listing("COCO's captions", (".json",), _json_whole, _coco),
    Listing("JSON by file name", (".json",), _json_whole, _by_name),
    Listing("a JSON list", (".json",), _json_whole, _objects),
    Folders("kohya's class folders", r"(?:.*/)?[1-9]\d{0,2}_([^/]+)"),
    Folders("a split's class folders", r"(?:.*/)?(?:train|valid|val|validation|test)/(?!(?:images?|data)$)([^/]+)"),
)
_SIDECARS = [each for each in DIALECTS if isinstance(each, Sidecar)]
_LISTINGS = [each for each in DIALECTS if isinstance(each, Listing)]
_FOLDERS = [each for each in DIALECTS if isinstance(each, Folders)]
SIDECARS = tuple(suffix for each in _SIDECARS for suffix in each.suffixes)
_TABLES = tuple(suffix for each in _LISTINGS for suffix in each.suffixes if suffix not in SIDECARS)


@dataclass(frozen=True)
class Table:
    rows: list[tuple[str, list[str], Fields]]  # a picture's name as written, its tags, and the whole row
    columns: list[str]  # where the tags came from
    left: list[str] = field(default_factory=list)  # the other columns, but for the pictures' names
    dialect: str = ""
    stands_in: bool = False


BOXES = Table([], [])  # stands for a table of boxes


def is_table(name: str) -> bool:
    """Whether it can be nothing else. A .json may be a table too."""
    return name.lower().endswith(_TABLES)


def holds_tags(name: str) -> bool:
    return name.lower().endswith(SIDECARS) or is_table(name)


def may_list_pictures(name: str, record: Mapping[str, Any]) -> bool:
    """Whether this record of a JSON file is about other pictures than that of the file's own name."""
    own = posixpath.basename(webdataset_key(described_by(name)))
    written = next((record[each] for each in FILE_FIELDS[:-2] if isinstance(record.get(each), str)), None)
    if written is not None:
        return _is_described(dict(record)) and posixpath.basename(webdataset_key(written)) != own
    return bool(_pairs(record) or _coco(record) or _objects(record) or any(key.endswith(SUFFIXES) for key in record))


def webdataset_key(name: str) -> str:
    """A WebDataset sample's key ends at the first dot of its files' names."""
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])


def described_by(name: str) -> str:
    """The path, perhaps without its extension, of a sidecar's picture. waifuc hides a.png's in .a_meta.json."""
    hidden = re.fullmatch(r"(.*/)?\.([^/]+)_meta\.json", name)
    return f"{hidden[1] or ''}{hidden[2]}" if hidden else name.rpartition(".")[0]


def kept_apart(name: str) -> bool:
    """Whether it is a sidecar in a folder of those, as gallery-dl's option `directory` makes."""
    return name.lower().endswith(SIDECARS) and bool(_KEPT_APART.search(name))


def may_describe(name: str) -> Iterator[str]:
    """Where else a sidecar's picture may be: without the suffix in Hydrus's a.png.my_tags.txt, or outside captions/."""
    yield (path := _HYDRUS_SUFFIX.sub("", described_by(name)))
    for apart in _KEPT_APART.finditer(path):
        for folder in ("", "images/", "image/", "imgs/", "img/", "pictures/"):
            yield path[: apart.start()] + folder + path[apart.end() :]


def read_sidecar(name: str, data: bytes) -> tuple[list[str], Fields, str]:
    """Its tags, all its fields and its dialect. Plain text is the field `text`, and a JSON list the field `tags`."""
    if len(data) > MAX_SIDECAR_BYTES:
        raise Unusable(f"it is over {MAX_SIDECAR_BYTES // 2**20} MB")
    dialect = next(each for each in _SIDECARS if name.lower().endswith(each.suffixes))
    found, record = dialect.read(decode(data))
    return _limited(found), record, dialect.name


@functools.lru_cache(maxsize=256)
def read_folder(path: str, any_name: bool) -> tuple[list[str], str]:
    """The tags that a folder's name gives, and their dialect. `any_name` says that every folder is a class."""
    for dialect in _FOLDERS:
        if (match := re.fullmatch(dialect.pattern, path)) and any(map(str.isalpha, match[1])):
            name = match[1]
            if name.lower() == fields.NO_CLASS:
                return [], dialect.name
            if contained(f"{name}/") == [f"{name}/"] and not privacy.is_private_column(name):
                return captions.read(privacy.scrubbed(name), spaced=False), dialect.name
    name = posixpath.basename("/".join(contained(f"{path}/")).rstrip("/")) if any_name else ""
    return fields.field_tags({"class": [name]}, "class"), "the folders' names"


def unwrapped(record: Fields) -> Fields:
    """waifuc keeps a site's post under the site's name, and e621's API under `post`."""
    for name, value in record.items() if "group id" in record or len(record) == 1 else ():
        if name not in TAG_FIELDS and isinstance(value, dict) and "id" in value:
            rest = {other: each for other, each in record.items() if other != name}
            return {"category": name} | normalised(value) | rest
    return record


def _limited(found: list[str]) -> list[str]:
    if len(found) > MAX_TAGS:
        raise Unusable(f"it gives one picture over {MAX_TAGS:,} tags")
    return found


def read_table(name: str, data: bytes, wanted: Sequence[str] = ()) -> Table | None:
    """None if it names no pictures.

    Tags come from the `wanted` columns, else from one with a name such as `tags`, else from those that describe the
    picture.
    """
    dialect, records = _rows(name, data)
    present = list(dict.fromkeys(name for record in records for name in record))
    naming = [name for name in _NAMING if any(record.get(name) not in (None, "") for record in records)]
    boxes = any(set(box) <= set(present) for box in BOX_FIELDS) and not set(present) & set(TAG_FIELDS)
    if boxes and not any(wanted):
        return BOXES
    if not naming:
        return None
    named = tags.unique(wanted)
    if missing := [column for column in named if column not in present]:
        raise Unusable(f"it has no column {missing[0]}, only {', '.join(present)}")
    others = [column for column in present if column != naming[0]]
    chosen = named or columns.choose(name, [column for column in others if column not in _NAMING], records)
    tags_of = columns.reader(chosen, records, scrub=not named)
    rows = [
        (str(record[naming[0]]), _limited(tags_of(record)), record)
        for record in records
        if record.get(naming[0]) not in (None, "")
    ]
    return Table(rows, chosen, [column for column in others if column not in chosen], dialect.name, dialect.stands_in)


def _rows(name: str, data: bytes) -> tuple[Listing, list[Fields]]:
    """In the first dialect that finds any. A file of an unknown kind is taken for CSV."""
    parsed = functools.cache(lambda parse: parse(data))
    for dialect in [each for each in _LISTINGS if name.lower().endswith(each.suffixes)] or _LISTINGS[:1]:
        if rows := dialect.rows(parsed(dialect.parse)):
            break
    return dialect, rows


def decode(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise Unusable("it is not UTF-8 text; save it as UTF-8")
    return text


def parse_json(text: str | bytes, where: str = "it") -> Any:
    with _parsing(where):
        return json.loads(decode(text) if isinstance(text, bytes) else text)


def json_values(text: str, where: str = "it") -> Iterator[Any]:
    """One value or, as gallery-dl leaves them when it appends, several in a row."""
    decoder, end = json.JSONDecoder(), 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        with _parsing(where):
            value, end = decoder.raw_decode(text, start)
        yield value


@contextlib.contextmanager
def _parsing(where: str) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise Unusable(f"{where} is not valid JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise Unusable(f"{where} is nested too deeply, or holds too long a number") from None


def normalised(record: Mapping[str, Any]) -> Fields:
    return {tags.normalise(name): value for name, value in record.items()}


def _record(text: str, where: str = "it") -> Fields:
    if not isinstance(record := parse_json(text, where), dict):
        raise Unusable(f"{where} is not a JSON object")
    return normalised(record)


def csv_records(text: str, naming: Sequence[str] = FILE_FIELDS) -> list[Fields]:
    """The delimiter is the one under which a header, or failing that a picture's name, comes first."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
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
