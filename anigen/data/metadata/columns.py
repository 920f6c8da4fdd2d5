"""Which of a table's columns describe the picture, and the tags that each gives."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence

from anigen.data.metadata import captions, fields, privacy, ratings
from anigen.data.metadata.fields import CLASS_FIELDS, TAG_FIELDS, Fields

log = logging.getLogger(__name__)

_YES = "true yes y t x ✓ ✔ ○ 1 1.0 wahr vrai verdadero ja"
_NO = "false no n f ✗ × 0 0.0 -1 falsch faux falso nein"
_FLAGS = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)
_SCORE = re.compile(r"0?[.,]\d+|1[.,]0+|\d([.,]\d+)?e-\d+")
_ASPECT = re.compile(r" ?(colou?r|length|style|type|tone|の?色)s?$|^colou?r of ")  # as in `hair colour`
_OF_TAGS = re.compile("tag|label|caption|class|attr")  # in a table's name
_OF_CHORES = re.compile(r"(?<![a-z])(to.?do|notes?|review|checklist|log|errors?|failed|delete|remove)(?![a-z])")


def choose(table: str, columns: list[str], records: list[Fields]) -> list[str]:
    """A column is left unless something shows that it holds tags: a note taken for a tag would be published."""
    table = table.rpartition("/")[2].lower()
    flags = [column for column in columns if _holds_flags(column, records)]
    if usual := [column for column in TAG_FIELDS if column in columns and column not in flags]:
        return usual[:1]
    if _OF_CHORES.search(table) and not _OF_TAGS.search(table):
        return []
    worded = [
        column
        for column in columns
        if column not in flags
        and not ratings.is_field(column)
        and (column in CLASS_FIELDS or any(_is_words(record.get(column)) for record in records))
    ]
    if len(columns) == 1 and worded and _OF_TAGS.search(table):
        return [column for column in worded if not privacy.is_private_column(column)]
    chosen = _tag_flags(table, flags, records)
    for column in worded:
        cells = [fields.field_tags(record, column) for record in records if not fields.is_missing(record.get(column))]
        if column in CLASS_FIELDS or privacy.is_tag_column(column, cells):
            chosen.append(column)
    return [column for column in columns if column in chosen]


def _tag_flags(table: str, flags: list[str], records: list[Fields]) -> list[str]:
    """Of the columns of flags or scores, those whose names are tags."""
    from_tagger = sum(map(ratings.is_score, flags)) > 1
    flags = [column for column in flags if not ratings.is_field(column) and column != fields.NO_CLASS]
    if table == "_classes.csv":
        return flags
    flags = [
        column
        for column in flags
        if not privacy.is_private_column(column)
        and not re.fullmatch(r"column \d+", column)
        and (from_tagger or privacy.is_common_tag(column) or all(_score(row.get(column)) in (0, 1) for row in records))
    ]
    one_hot = len(flags) > 1 and all(sum(_score(row.get(column)) or 0 for column in flags) == 1 for row in records)
    return flags if one_hot or from_tagger or _OF_TAGS.search(table) or any(map(privacy.is_common_tag, flags)) else []


def reader(columns: Sequence[str], records: list[Fields], scrub: bool) -> Callable[[Fields], list[str]]:
    """From a row to its tags."""
    flags = {column for column in columns if _holds_flags(column, records)}
    for column in sorted(flags):
        if odd := [record[column] for record in records if _score(record.get(column)) is None]:
            log.warning(f"Under {column}, {odd[0]} is no flag, nor a score from 0 to 1, and gives no tag.")
    nouns = {column: noun for column in columns if column not in flags and (noun := _noun(column))}
    values = ({tag for row in records for tag in fields.field_tags(row, column)} for column in nouns if len(nouns) > 1)
    shared = {tag for tag, count in Counter(tag for each in values for tag in each).items() if count > 1}

    def cell(record: Fields, column: str) -> list[str]:
        if column in flags:
            return [re.sub("^(is|has) ", "", column)] if (_score(record.get(column)) or 0) >= captions.LIKELY else []
        if column == "tag" and _is_unlikely(record):
            return []
        found = fields.field_tags(record, column, scrub)
        return [f"{tag} {nouns[column]}" if is_bare(tag) else tag for tag in found] if column in nouns else found

    def is_bare(tag: str) -> bool:
        """`blue` under `hair` is blue hair, but `ponytail` is a tag as it stands."""
        return tag.split()[-1] in captions.ADJECTIVES or (tag in shared and not privacy.is_common_tag(tag))

    return lambda record: [tag for column in columns for tag in cell(record, column)]


def _is_unlikely(record: Fields) -> bool:
    """Of a row for one tag of one picture."""
    scores = (str(record[name]) for name in fields.SCORE_FIELDS if name in record)
    return any(_SCORE.fullmatch(score) and (_score(score) or 0) < captions.LIKELY for score in scores)


def _noun(column: str) -> str | None:
    noun = _ASPECT.sub("", column)
    noun = "eyes" if noun == "eye" else noun
    return noun if noun in ("髪", "目", "瞳", "发") or (" " not in noun and privacy.is_common_tag(noun)) else None


def _holds_flags(column: str, records: list[Fields]) -> bool:
    """Whether each cell says if, or how likely, the column's name applies."""
    if column in (*CLASS_FIELDS, "labels") or all(fields.is_missing(record.get(column)) for record in records):
        return False
    odd = [record for record in records if _score(record.get(column)) is None]
    # A total or a spreadsheet's error does not change what `glasses` is. Under `gender`, f is no flag.
    filled = sum(not fields.is_missing(record.get(column)) for record in records) if odd else 0
    return not odd or (privacy.is_common_tag(column) and 2 * len(odd) < filled)


def _score(cell: object) -> float | None:
    if fields.is_missing(cell):
        return 0
    text = str(cell).strip().lower()
    return float(text.replace(",", ".")) if _SCORE.fullmatch(text) else _FLAGS.get(text)


def _is_words(value: object) -> bool:
    """Whether a cell could be tags, unlike a score, a date or a link."""
    if isinstance(value, str):
        return "://" not in value and any(map(str.isalpha, value)) and not fields.is_missing(value)
    return isinstance(value, list) and any(map(_is_words, value))
