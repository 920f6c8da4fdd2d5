"""The posts of boorus and pixiv, as dumps, APIs and downloaders write them, and what Danbooru's `s` means."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from anigen.data.metadata import fields, ratings

_SPELLINGS = {"", "g", "s", "q", "e", "general", *ratings.RATINGS}
_CHARACTER = "4"  # a tag's category

# In mid-2022 Danbooru split `s`, safe, into `g`, general, and `s`, sensitive.
_SPLIT = "2022-05"
_FIELDS_BEFORE, _FIELDS_AFTER = {"is rating locked", "is note locked"}, {"media asset"}
_ENOUGH_DATED = 100  # posts. A few may simply have been left alone since the split; this many would not.

Record = Mapping[str, Any]  # with its fields' names normalised


def is_post(record: Record) -> bool:
    """Whether it is a site's post. A `rating` that counts stars is no sign of that."""
    rating = record.get("rating", 0)
    rated = rating is None or (isinstance(rating, str) and rating.strip().lower() in _SPELLINGS)
    return rated or "x restrict" in record or ("id" in record and ("md5" in record or "tag string" in record))


@dataclass(frozen=True)
class Post:
    export: str  # the files that it came with, which share one meaning of `s`
    id: int | None
    rating: str  # or `s`
    score: int | None
    tags: list[str]
    characters: list[str]

    @classmethod
    def parse(cls, record: Record, export: str) -> "Post":
        listed = record["tags"] if isinstance(record.get("tags"), list) else []
        characters = [tag for tag in listed if isinstance(tag, dict) and str(tag.get("category")) == _CHARACTER]
        named = {**record, "tags": characters}
        names = "tags", "tag string character", "tags character", "character", "characters"
        return cls(
            export,
            _whole(record.get("id")),
            ratings.of_record(record),
            _whole(record.get("score")),
            fields.all_tags(record),
            fields.record_tags(named, names),
        )


def _letter(record: Record) -> str:
    return str(record.get("rating") or "").strip().lower()


def _whole(value: object) -> int | None:
    match = re.fullmatch(r"(-?\d+)(\.0)?", str(value))
    return int(match[1]) if match else None


@dataclass
class Evidence:
    """Whether an export was made before the split. A post's own age says nothing of that."""

    posts: int = 0
    rated: int = 0
    rated_s: int = 0
    old_fields: int = 0
    old_updates: int = 0
    later: str = ""  # the first sign that it was made after

    def add(self, record: Record) -> None:
        updated, created = (str(record.get(f"{name} at") or "") for name in ("updated", "created"))
        self.posts += 1
        self.rated += bool(_letter(record)) or "x restrict" in record
        self.rated_s += _letter(record) == "s" and ratings.of_record(record) == "s"
        self.old_fields += not _FIELDS_BEFORE.isdisjoint(record)
        self.old_updates += bool(re.match(r"20\d\d-\d\d", updated))
        if self.later:
            return
        if _letter(record) in ("g", "general", "sensitive"):
            self.later = "it has posts rated g"
        elif (date := max(updated, created)) >= _SPLIT and re.match(r"20\d\d-\d\d", date):
            self.later = f"it has a post dated {date[:10]}"
        elif not _FIELDS_AFTER.isdisjoint(record):
            self.later = "it has fields that were added after 2022"

    def verdict(self) -> tuple[str, str]:
        """What `s` means, and why."""
        if self.later:
            return "sensitive", self.later
        if self.old_fields == self.posts:
            return "safe", "it has the fields of exports before 2022, no later date, and no post rated g"
        if self.old_updates == self.posts >= _ENOUGH_DATED:
            return "safe", f"none of its {self.posts:,} posts is rated g or was updated after April 2022"
        return "sensitive", "nothing shows that it was made before mid-2022"


def picture_keys(name: str) -> list[str]:
    """The md5 and the post id in a name such as original/0162/263162.jpg or danbooru_263162_<md5>.jpg."""
    stem = name.rpartition("/")[2].partition(".")[0].lower()
    md5 = re.search(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])", stem)
    number = re.fullmatch(r"0*(\d+)|danbooru[_-](\d+)(?:[_-].*)?", stem)
    return [*([md5[0]] if md5 else []), *([number[1] or number[2]] if number else [])]


def post_keys(record: Record) -> list[str]:
    file = record["file"] if isinstance(record.get("file"), dict) else record  # e621
    return [str(key).lower() for key in (file.get("md5"), _whole(record.get("id"))) if key]
