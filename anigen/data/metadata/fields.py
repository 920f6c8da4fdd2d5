"""The tags in a JSON object's fields or a table's cells."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from anigen.data.metadata import captions, privacy, ratings, tags

type Fields = dict[str, Any]  # a JSON object or a table's row of the user's, which may have any shape

TAG_FIELDS = ("tags", "tag string", "tag", "labels", "text", "caption", "prompt", "captions", "txt")
CLASS_FIELDS = ("label", "class", "cls", "class name", "class id", "class label")
SCORE_FIELDS = ("confidence", "probability", "score")
NO_CLASS = "unlabeled"  # Roboflow's column, or folder, for pictures without one
# Taggers and downloaders may keep each kind of tag in a field of its own.
_KIND = re.compile(r"(tags |tag string )?(general|characters?|copyright|features)( tags)?")
_MISSING = frozenset(("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", "-", "--"))


def record_tags(record: Mapping[str, Any], fields: Sequence[str] = TAG_FIELDS) -> list[str]:
    """From the first of the fields that it has."""
    return next((field_tags(record, name) for name in fields if record.get(name)), [])


def all_tags(record: Mapping[str, Any]) -> list[str]:
    """Of one picture's own record: a field of tags, else fields for each kind, a class, or nothing but scores."""
    found = record_tags(record)
    shapes = dict if found else str | list | dict  # a booru's kinds only repeat its `tags`; a tagger's scores do not
    kinds = [name for name, value in record.items() if isinstance(value, shapes) and _KIND.fullmatch(name)]
    if found or kinds:
        return list(dict.fromkeys([*found, *(tag for name in kinds for tag in field_tags(record, name))]))
    if classes := [name for name in CLASS_FIELDS if isinstance(record.get(name), str | int)]:
        return field_tags(record, classes[0])
    scores = all(isinstance(score, float) and 0 <= score <= 1 for score in record.values())
    if scores and any(map(privacy.is_common_tag, record)):
        return _tags(dict(record), privacy.scrubbed)
    return _nested(record)


def _nested(record: Mapping[str, Any]) -> list[str]:
    """Hydrus writes nothing but lists, under objects whose names its user chooses."""
    if not all(isinstance(value, dict | list) for value in record.values()):
        return []
    found = []
    for name, value in record.items():
        if not ratings.is_about_others(name) and not privacy.is_private_key(name):
            if name.lower().endswith("tags"):
                found += _tags(value, privacy.scrubbed)
            elif isinstance(value, dict):
                found += _nested(value)
    return tags.unique(found)


def field_tags(record: Mapping[str, Any], name: str, scrub: bool = True) -> list[str]:
    value = record.get(name)
    if is_missing(value):
        return []
    if name in CLASS_FIELDS or name == "labels":
        value = list(map(class_name, value)) if isinstance(value, list) else class_name(value)
    # Danbooru's own field, or a post of Gelbooru's or Moebooru's.
    of_booru = name.startswith("tag string") or (name == "tags" and {"id", "md5", "rating"} <= record.keys())
    spaced = of_booru and isinstance(value, str) and "," not in value and not value.startswith("[")
    return _tags(str(value).split() if spaced else value, privacy.scrubbed if scrub else str)


def is_missing(value: object) -> bool:
    """As spreadsheets, pandas and R write an empty cell."""
    return not isinstance(value, list | dict) and (value == "" or str(value).strip().lower() in _MISSING)


def class_name(value: object) -> object:
    """A class that has only a number is `class 3`. -1 stands for none."""
    if number := re.fullmatch(r"\s*(-?\d{1,9})(\.0)?\s*", str(value)):
        return f"class {int(number[1])}" if int(number[1]) >= 0 else ""
    return value


def _tags(value: object, clean: Callable[[str], str]) -> list[str]:
    if isinstance(value, dict):
        return _tags(_members(value), clean)
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], float):  # a tag and its score
            return _tags({value[0]: value[1]}, clean)
        parts = (captions.read(clean(item), False) if isinstance(item, str) else _tags(item, clean) for item in value)
        return list(dict.fromkeys(tag for part in parts for tag in part))
    text = "" if value is None else str(value)
    if re.fullmatch(r"""\[(['"].*['"])?\]""", text):  # a list, as pandas or numpy writes one into a cell
        return _tags([match[1] for match in re.findall(r"""(['"])(.*?)\1(?=,| ['"]|\]$)""", text)], clean)
    return captions.read(clean(text))


def _scores(value: Fields) -> dict[str, float] | None:
    """None unless it holds nothing else. Some taggers write them as text."""
    try:
        return {tag: float(score) for tag, score in value.items() if not is_missing(score)}
    except (TypeError, ValueError, OverflowError):
        return None


def _members(value: Fields) -> object:
    """One tag with its details, tags with their scores, or groups of tags."""
    if not isinstance(value.get("name", value.get("tag")), str) and (scores := _scores(value)) is not None:
        several = sum(map(ratings.is_score, value)) > 1
        likely = [tag for tag, score in scores.items() if score >= captions.LIKELY]
        return [tag for tag in likely if not (several and ratings.is_score(tag))]
    if name := next((name for name in ("name", "tag") if name in value), None):
        score = next((value[key] for key in SCORE_FIELDS if key in value), None)
        return [] if isinstance(score, float) and score < captions.LIKELY else [value[name]]
    return [group for name, group in value.items() if not privacy.is_private_key(name)]
