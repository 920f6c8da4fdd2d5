"""A source's pictures with their tags and posts, selected before any is decoded.

Posts wait in a temporary database, so a dump of any length takes no memory.
"""

import dataclasses
import itertools
import json
import logging
import posixpath
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tqdm import tqdm

from anigen.data import dumps, posts, tag_files
from anigen.data.images import Unusable
from anigen.data.posts import RATINGS, Evidence, Post
from anigen.data.selection import Selection
from anigen.data.sources import Entry, Folder, open_files
from anigen.data.tagging import SIDECARS, Tagging, find_tags
from anigen.errors import UserError

log = logging.getLogger(__name__)

_TELLING = 100  # records, of which one must be a post for their file to be a dump


class Catalog:
    def __init__(self, entries: Iterable[Entry], selection: Selection) -> None:
        """`entries` is read more than once."""
        self._entries, self._selection = entries, selection
        self._evidence: dict[str, Evidence] = defaultdict(Evidence)
        self._meanings: dict[str, str] = {}
        self._dumps: set[str] = set()
        self._tables = False
        self.count = 0  # of files that may be pictures
        self._database = sqlite3.connect("")
        self._database.executescript(
            "CREATE TABLE wanted (key TEXT PRIMARY KEY) WITHOUT ROWID;"
            "CREATE TABLE posts (key TEXT, post TEXT, file BLOB); CREATE INDEX by_key ON posts (key);"
        )
        self._read_metadata()

    def close(self) -> None:
        self._database.close()

    def taggings(self, table: Entry | None = None, columns: Sequence[str] = ()) -> Iterator[Tagging]:
        """A folder at a time, unless a table may name pictures anywhere. `pictures` are the selected ones."""
        entries = (entry for entry in self._entries if entry.name not in self._dumps)
        by_folder = isinstance(self._entries, Folder) and not (table or self._tables)
        groups = itertools.groupby(entries, lambda entry: by_folder and posixpath.dirname(entry.name))
        for number, (_, group) in enumerate(groups):
            tagging = find_tags(list(group), table, columns)
            for export, record in tagging.table_posts:
                self._evidence[export].add(record)
            if not number:
                self._decide()
            self._select(tagging)
            yield tagging

    def _read_metadata(self) -> None:
        for entry in self._entries:
            if not tag_files.holds_tags(entry.name) and not dumps.may_hold_posts(entry):
                self.count += 1
                keys = [(key,) for key in posts.picture_keys(entry.name)]
                self._database.executemany("INSERT OR IGNORE INTO wanted VALUES (?)", keys)
        with open_files(path := self._selection.metadata) as files:
            files = files if len(files) == 1 else list(filter(dumps.may_hold_posts, files))
            found = [self._read(entry, f"{path}/" if len(files) > 1 else "", named=True) for entry in files]
        if path and not any(found):
            raise UserError(f"metadata={path} holds no Danbooru posts. Name JSON or JSON Lines files of them.")
        for entry in self._entries:
            if dumps.may_hold_posts(entry) and self._read(entry, "", named=False) > 1:
                self._dumps.add(entry.name)
            elif tag_files.is_table(entry.name):
                self._tables = True

    def _read(self, entry: Entry, prefix: str, named: bool) -> int:
        """Keep the file's posts that some picture wants. Returns 0 if it has none, 1 for a sidecar, else 2."""
        sidecar = entry.name.lower().endswith(".json") and not named
        try:
            records = dumps.records(entry)
            head = list(itertools.islice(records, _TELLING))
            if not head and not entry.name.lower().endswith(".json"):
                raise Unusable("it is empty")
            if not any(map(posts.is_post, head)) or (tag_files.is_table(entry.name) and "file name" in head[0]):
                return 0
            sidecar = sidecar and len(head) == 1
            export = SIDECARS if sidecar else f"{prefix}{posixpath.dirname(entry.name)}".rstrip("/") or "the dump"
            everything: Iterable[posts.Record] = itertools.chain(head, records)
            if len(head) == _TELLING:
                everything = tqdm(everything, entry.name, leave=False, unit=" posts", disable=None)
            for record in everything:
                self._add(record, export, entry.name)
        except Unusable as error:
            # What it would have rated must not pass unfiltered. Other JSON is for `find_tags` to judge.
            ratings = dumps.ratings_mentioned(entry)
            if named or ratings > 1 or not entry.name.lower().endswith((".json", "metadata.jsonl")):
                raise UserError(f"Cannot read the metadata in {entry.name}: {error}.") from None
            if ratings:
                log.warning(f"Cannot read the metadata in {entry.name}: {error}.")
                self._evidence[SIDECARS].posts += 1
            return 0
        return 1 if sidecar else 2

    def _add(self, record: posts.Record, export: str, file: str) -> None:
        self._evidence[export].add(record)
        for key in posts.post_keys(record):
            if self._database.execute("SELECT 1 FROM wanted WHERE key = ?", [key]).fetchone():
                post = json.dumps(dataclasses.astuple(Post.parse(record, export)))
                self._database.execute("INSERT INTO posts VALUES (?, ?, ?)", [key, post, file.encode(errors="replace")])

    def _decide(self) -> None:
        if not self._evidence:
            log.info("Nothing is filtered by rating: the source has no Danbooru metadata, and metadata= names none.")
        given = self._selection.s_means
        for export, evidence in self._evidence.items():
            self._meanings[export], why = (given, f"s_means={given}") if given else evidence.verdict()
            if evidence.rated_s:
                other = "safe" if self._meanings[export] == "sensitive" else "sensitive"
                override = "" if given else f" s_means={other} overrides this."
                log.info(f"In {export}, the rating s is taken as {self._meanings[export]}: {why}.{override}")

    def _rating(self, post: Post | None) -> str:
        return post.rating(self._meanings.get(post.export, "sensitive")) if post else "unrated"

    def _select(self, tagging: Tagging) -> None:
        for entry in tagging.pictures:
            name, tags = entry.name, tagging.tags[entry.name]
            own = tagging.posts.get(name, [])
            found = [*own, *(post for post in self._find(name, tagging) if not own or own[0].id in (None, post.id))]
            # Where exports disagree, the strictest rating holds.
            post = max(found, key=lambda post: (RATINGS.index(self._rating(post)) + 1) % len(RATINGS), default=None)
            tags[:] = dict.fromkeys([*tags, *(post.tags if post else ())])
            rating = self._rating(post) if self._evidence else None
            if entry.hidden:
                tagging.rejected[name] = "hidden system file"
            elif reason := self._selection.objection(tags, post, rating):
                tagging.rejected[name] = reason
            elif post:
                tagging.facts[name] = {"post_id": post.id, "rating": rating, "characters": post.characters}
        tagging.pictures = [entry for entry in tagging.pictures if entry.name not in tagging.rejected]

    def _find(self, name: str, tagging: Tagging) -> list[Post]:
        for key in posts.picture_keys(name):
            if rows := self._database.execute("SELECT post, file FROM posts WHERE key = ?", [key]).fetchall():
                for _, file in rows:
                    tagging.rejected.pop(file.decode(), None)  # it was used, though no picture has its name
                return [Post(*json.loads(post)) for post, _ in rows]
        return []
