"""Deciding which of a source's files hold tags, and which picture each tag belongs to."""

import logging
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from anigen.data import tag_files
from anigen.data.images import Unusable
from anigen.data.posts import Post, Record, is_post
from anigen.data.sources import Entry
from anigen.errors import UserError

log = logging.getLogger(__name__)

SIDECARS = "the sidecar files"  # which count as one export


@dataclass
class Tagging:
    pictures: list[Entry] = field(default_factory=list)  # whatever holds no tags: decoding decides the rest
    tags: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by picture name
    rejected: dict[str, str] = field(default_factory=dict)  # reasons, by file name
    posts: dict[str, list[Post]] = field(default_factory=lambda: defaultdict(list))  # from sidecars and tables
    table_posts: list[tuple[str, Record]] = field(default_factory=list)  # each with its table's name
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)  # what a selected post adds to its samples' JSON


def find_tags(entries: Sequence[Entry], table: Entry | None = None, columns: Sequence[str] = ()) -> Tagging:
    """Join the tags of same-name files with those of `table` or, without it, of every table in the source."""
    found = Tagging()
    holders: list[Entry] = []
    for entry in entries:
        (holders if tag_files.holds_tags(entry.name) and not entry.hidden else found.pictures).append(entry)
    names = Names([entry.name for entry in found.pictures if not entry.hidden])
    if table:
        _add_table(found, names, table, columns, required=True)
    for entry in holders:
        if not tag_files.is_table(entry.name):
            _add_sidecar(found, names, entry)
        elif not table:
            _add_table(found, names, entry, columns, required=False)
        elif (entry.size, entry.stamp) != (table.size, table.stamp):
            found.rejected[entry.name] = "unused table: tags= names another"
    found.pictures = [entry for entry in found.pictures if entry.name not in found.rejected]
    return found


def _add_sidecar(found: Tagging, names: "Names", entry: Entry) -> None:
    if not (pictures := names.at(posixpath.splitext(entry.name)[0])):
        found.rejected[entry.name] = "no picture of the same name"
        return
    try:
        tags, record = tag_files.read_sidecar(entry.name, entry.read())
    except Unusable as error:
        found.rejected |= dict.fromkeys([*pictures, entry.name], f"unreadable tags: {entry.name}: {error}")
        return
    for picture in pictures:
        found.tags[picture] += tags
        if is_post(record):
            found.posts[picture].append(Post.parse(record, SIDECARS))


def _add_table(found: Tagging, names: "Names", entry: Entry, columns: Sequence[str], required: bool) -> None:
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
    unmatched = []
    rated = any(is_post(record) and record.get("rating") for *_, record in table.rows)
    for written, tags, record in table.rows:
        pictures = names.meant_by(written, posixpath.dirname(entry.name))
        for picture in pictures:
            found.tags[picture] += tags
            if rated:
                found.posts[picture].append(replace(Post.parse(record, entry.name), tags=tags))
        if rated:
            found.table_posts.append((entry.name, record))
        if not pictures:
            unmatched.append(written)
    if unmatched and len(unmatched) == len(table.rows):
        raise UserError(
            f"No row of {entry.name} names a picture in the source; the first names {unmatched[0]}. "
            "Correct its file names, or move it out of the source."
        )
    log.info("Tags from %s, columns: %s", entry.name, ", ".join(table.columns) or "none")
    if unmatched:
        log.warning(
            "%d rows of %s name no one picture in the source, such as %s.", len(unmatched), entry.name, unmatched[0]
        )


class Names:
    """Finds pictures as people name them: in any case, with either slash, without the extension or folder."""

    def __init__(self, names: Sequence[str]) -> None:
        self._paths: dict[str, list[str]] = defaultdict(list)
        self._basenames: dict[str, list[str]] = defaultdict(list)
        for name in names:
            path = self._fold(name)
            for form in {path, posixpath.splitext(path)[0]}:
                self._paths[form].append(name)
                self._basenames[posixpath.basename(form)].append(name)

    @staticmethod
    def _fold(name: str) -> str:
        return posixpath.normpath(unicodedata.normalize("NFKC", name).replace("\\", "/").lower())

    def at(self, path: str) -> list[str]:
        """The pictures at a path: `a` is both a.jpg and a.png. Letter case only settles ties."""
        matches = self._paths.get(self._fold(path), [])
        return [name for name in matches if name.startswith(path)] or matches

    def meant_by(self, written: str, folder: str) -> list[str]:
        """The pictures that a table in `folder` means. A path that differs counts only if one picture fits."""
        if matches := self.at(posixpath.join(folder, written)) or self.at(written):
            return matches
        path = f"/{self._fold(written)}"
        tails = [
            name
            for name in self._basenames.get(posixpath.basename(path), [])
            if path.count("/") == 1 or path.endswith(f"/{self._fold(name)}") or self._fold(name).endswith(path)
        ]
        return tails if len(tails) == 1 else []
