"""Deciding which of a source's files hold tags, and which picture each tag belongs to."""

import contextlib
import functools
import itertools
import logging
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict

from anigen.data.containers import Entry, contained
from anigen.data.imaging.images import SUFFIXES, Unusable
from anigen.data.metadata import ratings, tag_files
from anigen.data.metadata.posts import Post, Record, is_post
from anigen.data.metadata.tag_files import webdataset_key
from anigen.runtime.errors import UserError

log = logging.getLogger(__name__)

SIDECARS = "the sidecar files"  # which count as one export
# A picture that is part of another's sample: OneTrainer's masks and conditioning pictures, and k.mask.png beside k.jpg.
_LABEL_PICTURE = re.compile(r".*-(mask|cond)label\.\w+", re.IGNORECASE)
_ROLES = "mask", "depth", "seg"
_ROLES_IN_SHARDS = *_ROLES, "alpha", "normal", "edge", "control", "thumb"  # elsewhere, miku.normal.png is a picture
_DEEPEST = 32  # folders
_NO_PICTURE = "no picture of the same name"


class PostFacts(TypedDict, total=False):
    """What a selected picture's post adds to the JSON of its samples."""

    post_id: int | None
    rating: str
    characters: list[str]


@dataclass
class Tagging:
    pictures: list[Entry] = field(default_factory=list)  # every file that holds no tags, picture or not
    tags: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by picture name
    rejected: dict[str, str] = field(default_factory=dict)  # reasons, by file name
    posts: dict[str, list[Post]] = field(default_factory=lambda: defaultdict(list))  # from sidecars and tables
    labels: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # ratings, from those too
    table_posts: list[tuple[str, Record]] = field(default_factory=list)  # each with its table's name
    facts: dict[str, PostFacts] = field(default_factory=dict)  # by picture name
    # By dialect and then picture: the file that gave it tags, and those.
    origins: dict[str, dict[str, tuple[str, list[str]]]] = field(default_factory=lambda: defaultdict(dict))
    said: set[str] = field(default_factory=set)  # of tables' columns, which many tables may share

    def add_tags(self, picture: str, tags: list[str], dialect: str, file: str) -> None:
        self.tags[picture] += tags
        if tags:
            self.origins[dialect].setdefault(picture, (file, tags))


def find_tags(
    entries: Sequence[Entry], table: Entry | None = None, columns: Sequence[str] = (), optional: Container[str] = ()
) -> Tagging:
    """Join the tags of same-name files with those of `table` or, without it, of every table in the source.

    The `optional` tables may be about other pictures.
    """
    found = Tagging()
    holders: list[Entry] = []
    for entry in entries:
        (holders if tag_files.holds_tags(entry.name) and not entry.hidden else found.pictures).append(entry)
    found.rejected |= dict.fromkeys(companions([entry.name for entry in found.pictures]), "a mask or the like")
    names = Names([entry.name for entry in found.pictures if not entry.hidden and entry.name not in found.rejected])
    if table:
        _add_table(found, names, table, columns, required=True)
    others = []
    for entry in holders:
        if tag_files.is_table(entry.name) and not table:
            _add_table(found, names, entry, columns, lenient=entry.name in optional or _is_json_lines(entry.name))
        elif tag_files.is_table(entry.name) or not _add_sidecar(found, names, entry):
            others += [] if table and (entry.size, entry.stamp) == (table.size, table.stamp) else [entry]
    for entry in others:
        if table:
            reason = "unused table: tags= names another" if tag_files.is_table(entry.name) else _NO_PICTURE
        else:
            reason = _add_json_table(found, names, entry, columns)
        if reason:
            found.rejected[entry.name] = reason
            _add_ratings_only(found, names, entry)
    found.pictures = [entry for entry in found.pictures if entry.name not in found.rejected]
    return found


def _is_json_lines(name: str) -> bool:
    """Logs are written so too. Only Hugging Face's name says that it is about these pictures."""
    return name.lower().endswith((".jsonl", ".ndjson")) and not name.lower().endswith("metadata.jsonl")


def companions(names: Sequence[str], in_shard: bool = False) -> list[str]:
    """The pictures that are part of another's sample. In a shard, so is any suffix that most samples have.

    miku.v2.jpg is a sample of its own.
    """
    names = [name for name in names if name.lower().endswith(SUFFIXES)]
    stems = {name: (webdataset_key(name), name.rpartition(".")[0]) for name in names}
    keys = {key for key, stem in stems.values() if key == stem}
    by_role = defaultdict(list)
    for name, (key, stem) in stems.items():
        if _LABEL_PICTURE.fullmatch(name):
            by_role["mask"].append(name)
        elif key in keys and stem != key:
            by_role[stem.removeprefix(f"{key}.").lower()].append(name)
    roles, usual = (_ROLES_IN_SHARDS, max(2, len(keys) / 2)) if in_shard else (_ROLES, len(names) + 1)
    return [name for role, found in by_role.items() if role in roles or len(found) >= usual for name in found]


def _add_sidecar(found: Tagging, names: "Names", entry: Entry) -> bool:
    """False if no picture has its name."""
    path = tag_files.described_by(entry.name)
    elsewhere = map(names.at, tag_files.may_describe(entry.name))
    if not (pictures := names.at(path) or names.with_key(path) or next(filter(None, elsewhere), [])):
        return False
    try:
        tags, record, dialect = tag_files.read_sidecar(entry.name, entry.read())
    except Unusable as error:
        found.rejected |= dict.fromkeys([*pictures, entry.name], f"unreadable tags: {entry.name}: {error}")
        return True
    post = Post.parse(record, SIDECARS) if is_post(record) else None
    for picture in pictures:
        found.add_tags(picture, tags, dialect, entry.name)
        if post:
            found.posts[picture].append(post)
        else:
            found.labels[picture].append(ratings.of_record(record))
    return True


def _add_json_table(found: Tagging, names: "Names", entry: Entry, columns: Sequence[str]) -> str:
    """Returns why it is none, if so. JSON may hold anything, so one that cannot be read does not stop the command."""
    try:
        is_json = entry.name.lower().endswith(".json")
        table = tag_files.read_table(entry.name, entry.read(), columns) if is_json else None
    except Unusable as error:
        log.warning(f"Took no tags from {entry.name}: {error}.")
        return f"unused table: {error}"
    return "" if table and table.rows and _add_rows(found, names, entry, table, lenient=True) else _NO_PICTURE


def _add_ratings_only(found: Tagging, names: "Names", entry: Entry) -> None:
    """From a file whose tags are not taken: an unused table, a.meta.json beside a.png, or an archive's sidecar."""
    with contextlib.suppress(Unusable):
        if tag_files.is_table(entry.name):
            table = tag_files.read_table(entry.name, entry.read())
            _add_possible_ratings(found, names, entry, table.rows if table else [])
        elif pictures := names.at(webdataset_key(entry.name)) or names.within(tag_files.described_by(entry.name)):
            rating = ratings.of_record(tag_files.read_sidecar(entry.name, entry.read())[1])
            for picture in pictures:
                found.labels[picture].append(rating)


def _add_possible_ratings(
    found: Tagging, names: "Names", table: Entry, rows: Sequence[tuple[str, list[str], Record]]
) -> None:
    """Any rating but safe counts for each picture that its row may mean."""
    for written, rating in {(written, _row_rating(record, tags, unless_safe=True)) for written, tags, record in rows}:
        for picture in names.candidates(written, posixpath.dirname(table.name)) if rating != "unrated" else ():
            found.labels[picture].append(rating)


def _row_rating(record: Record, tags: list[str], unless_safe: bool = False) -> str:
    """A cell that says `explicit` counts whatever its column is called."""
    cells = (cell for name, cell in record.items() if isinstance(cell, str) and not ratings.is_about_others(name))
    found = ["explicit" for cell in cells if ratings.of_word(cell) == "explicit"]
    rating = ratings.strictest([*found, ratings.of_record(record), ratings.of_text(",".join(tags))])
    return "unrated" if unless_safe and rating == "safe" else rating


def _add_table(
    found: Tagging, names: "Names", entry: Entry, columns: Sequence[str], required: bool = False, lenient: bool = False
) -> None:
    try:
        table = tag_files.read_table(entry.name, entry.read(), columns)
    except Unusable as error:
        raise UserError(f"Cannot read tags from {entry.name}: {error}.") from None
    if table is tag_files.BOXES and not required:
        return
    if table is None or table is tag_files.BOXES:
        reason = "it needs a column of file names, headed `file`, and a column of tags"
        if required:
            raise UserError(f"Cannot read tags from {entry.name}: {reason}.")
        log.warning("Took no tags from %s: %s.", entry.name, reason)
        found.rejected[entry.name] = f"unused table: {reason}"
        return
    if not _add_rows(found, names, entry, table, lenient):
        if not lenient and (
            required or table.columns or any(_row_rating(row, []) != "unrated" for *_, row in table.rows)
        ):
            raise UserError(
                f"No row of {entry.name} names a picture in the source; the first names {table.rows[0][0]}. "
                "Correct its file names, or move it out of the source."
            )
        found.rejected[entry.name] = "unused table: no row names a picture in the source"


def _add_rows(found: Tagging, names: "Names", entry: Entry, table: tag_files.Table, lenient: bool) -> bool:
    """False if no row names one picture."""
    unmatched, folder = [], posixpath.dirname(entry.name)
    rated = any(is_post(record) and record.get("rating") for *_, record in table.rows)
    # The parquet files of one dataset are one export.
    source = contained(entry.name)[0]
    export = posixpath.join(posixpath.dirname(source), "*.parquet") if ".parquet/" in entry.name else entry.name
    for row in table.rows:
        written, tags, record = row
        pictures, rating = names.meant_by(written, folder), _row_rating(record, tags)
        for picture in pictures:
            if not (table.stands_in and found.tags.get(picture)):
                found.add_tags(picture, tags, table.dialect, entry.name)
            if rated:
                found.posts[picture].append(replace(Post.parse(record, export), tags=tags, rating=rating))
            else:
                found.labels[picture].append(rating)
        if not pictures:
            unmatched.append(row)
    _add_possible_ratings(found, names, entry, unmatched)
    if len(unmatched) == len(table.rows):
        if lenient and table.columns:
            log.warning(f"Took no tags from {entry.name}: no row, such as {unmatched[0][0]}, names one picture.")
        return False
    if rated:
        found.table_posts += ((export, record) for *_, record in table.rows)
    left = f" Left out: {', '.join(table.left)}; columns= names those to take." if table.left else ""
    if (taken := f"columns: {', '.join(table.columns) or 'none'}.{left}") not in found.said:
        found.said.add(taken)
        log.info(f"Tags from {entry.name}, {taken}")
    if unmatched:
        log.warning(
            f"{len(unmatched)} rows of {entry.name} name no one picture in the source, such as {unmatched[0][0]}."
        )
    return True


class Names:
    """Finds pictures as people name them: in any case, with either slash, without the extension or folder."""

    def __init__(self, names: Sequence[str]) -> None:
        self._paths: dict[str, list[str]] = defaultdict(list)
        self._keys: dict[str, list[str]] = defaultdict(list)
        self._archives: dict[str, list[str]] = defaultdict(list)
        for name in names:
            if name.count(".") > 1 and name.lower().endswith(SUFFIXES):
                self._keys[webdataset_key(name)].append(name)
            if len(parts := contained(name)) > 1:
                self._archives[folded(parts[0])].append(name)
            path = folded(name)
            for form in {path, posixpath.splitext(path)[0]}:
                self._paths[form].append(name)

    def at(self, path: str) -> list[str]:
        """The pictures at a path: `a` is both a.jpg and a.png. Letter case only settles ties."""
        matches = self._paths.get(folded(path), [])
        return [name for name in matches if name.startswith(path)] or matches

    def with_key(self, key: str) -> list[str]:
        """The pictures of one WebDataset sample, such as k.left.png and k.right.png."""
        return self._keys.get(key, [])

    def within(self, archive: str) -> list[str]:
        """The pictures in an archive, which may be named without its extension."""
        return self._archives.get(folded(f"{archive}/"), [])

    def meant_by(self, written: str, folder: str) -> list[str]:
        """The pictures that a table in `folder` means. A path that differs counts only if one picture fits."""
        exact = self.at(posixpath.join(folder, written)) or self.at(written)
        return exact or (tails if len(tails := self._ending_in(written)) == 1 else [])

    def candidates(self, written: str, folder: str) -> list[str]:
        """The pictures that it may mean."""
        return self.meant_by(written, folder) or self._ending_in(written)

    def _ending_in(self, written: str) -> list[str]:
        """Those whose path ends in this one, else those whose path is the longest ending of this one."""
        path = folded(written)
        found = itertools.chain([self._tails.get(path)], map(self._paths.get, endings(path)))
        return next(filter(None, itertools.chain(found, map(self._members.get, endings(path)))), [])

    @functools.cached_property
    def _tails(self) -> dict[str, list[str]]:
        tails: dict[str, list[str]] = defaultdict(list)
        for path, names in self._paths.items():
            for tail in endings(path):
                tails[tail] += names
        return tails

    @functools.cached_property
    def _members(self) -> dict[str, list[str]]:
        """By their paths within their archives."""
        members = defaultdict(list)
        for name in itertools.chain.from_iterable(self._archives.values()):
            members[folded(contained(name)[1])].append(name)
        return members


def folded(path: str) -> str:
    """One spelling of a path, in which an archive is the folder that extracting it would give."""
    path = unicodedata.normalize("NFKC", path).replace("\\", "/").lower()
    return posixpath.normpath("/".join(contained(path)))


def endings(path: str) -> list[str]:
    """a/b/c, b/c and c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(max(0, len(parts) - _DEEPEST), len(parts))]
