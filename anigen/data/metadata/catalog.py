"""A source's pictures with their tags and posts, selected before any is decoded.

Posts wait in a temporary database, so a dump of any length takes no memory.
"""

import dataclasses
import itertools
import json
import logging
import posixpath
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from anigen.data.containers import Entry, contained, is_container
from anigen.data.imaging.images import SUFFIXES, Unusable
from anigen.data.metadata import dumps, own_files, posts, ratings, tag_files
from anigen.data.metadata.posts import Evidence, Post
from anigen.data.metadata.selection import Selection
from anigen.data.metadata.tagging import SIDECARS, Tagging, endings, find_tags, folded
from anigen.data.sources import Folder, open_files
from anigen.runtime.errors import UserError
from anigen.runtime.files import printable
from anigen.runtime.progress import progress
from anigen.runtime.settings import counted

log = logging.getLogger(__name__)

RULES = 4  # part of every cache's name: raise it when the same files would give other samples or tags
_PROBED = 100  # records, of which one must be a post for their file to be a dump
_ABSOLUTE = re.compile(r"(\w:)?/")  # a path on the machine that wrote it
_SHOWN, _SHOWN_LETTERS = 6, 70  # of the tags in an example


class Catalog:
    def __init__(
        self, entries: Iterable[Entry], selection: Selection, quiet: bool = False, optional: Container[str] = ()
    ) -> None:
        """`entries` is read more than once. `quiet` leaves it to the caller to say how tags and ratings were read.

        The `optional` tables may be about other pictures.
        """
        self._entries, self._selection, self._optional = entries, selection, optional
        self._tagged: Counter[str] = Counter()  # selected pictures, by dialect
        self._examples: dict[str, str] = {}
        self._folders: set[str] = set()  # a few of those with untagged pictures
        self._evidence: dict[str, Evidence] = defaultdict(Evidence)
        self._meanings: dict[str, str] = {}
        self._dumps: set[str] = set()
        self._own = own_files.OwnFiles()
        self._say = log.debug if quiet else log.info
        self._tables = self._labelled = self._any_rating = False
        self.count = 0  # of files that may be pictures
        self._database = sqlite3.connect("")
        self._database.executescript(
            "CREATE TABLE wanted (key TEXT PRIMARY KEY) WITHOUT ROWID;"
            "CREATE TABLE posts (key TEXT, post TEXT, file BLOB); CREATE INDEX by_key ON posts (key);"
            "CREATE TABLE labels (path BLOB, rating TEXT, PRIMARY KEY (path, rating)) WITHOUT ROWID;"
        )
        self._read_metadata()

    def close(self) -> None:
        self._database.close()

    def taggings(self, table: Entry | None = None, columns: Sequence[str] = ()) -> Iterator[Tagging]:
        """One for each folder, or one in all if a table may name pictures anywhere. `pictures` are those selected."""
        entries = (entry for entry in self._entries if entry.name not in self._dumps)
        by_folder = isinstance(self._entries, Folder) and not (table or self._tables)
        groups = itertools.groupby(entries, lambda entry: by_folder and posixpath.dirname(entry.name))
        listed = itertools.chain((list(group) for _, group in groups), [[]])
        for number, (group, following) in enumerate(itertools.pairwise(listed)):
            foreign = {entry.name: reason for entry in group if (reason := self._not_input(entry))}
            inputs = [entry for entry in group if entry.name not in foreign]
            tagging = find_tags(inputs, table, columns, self._optional)
            tagging.rejected |= foreign
            for export, record in tagging.table_posts:
                self._evidence[export].add(record)
            if not number:
                self._decide()
            self._select(tagging)
            self._count_origins(tagging)
            if not following:
                self._report()
            yield tagging

    def _count_origins(self, tagging: Tagging) -> None:
        for dialect, origins in tagging.origins.items():
            if kept := [name for name in origins if name not in tagging.rejected]:
                self._tagged[dialect] += len(kept)
                file, tags = origins[kept[0]]
                shown = [tag if len(tag) <= _SHOWN_LETTERS else f"{tag[:_SHOWN_LETTERS]}..." for tag in tags[:_SHOWN]]
                more = f" and {len(tags) - _SHOWN:,} more" if len(tags) > _SHOWN else ""
                listed = ", ".join(f'"{tag}"' for tag in shown)
                self._examples.setdefault(dialect, printable(f"{file} gives {kept[0]} {listed}{more}"))

    def _report(self) -> None:
        for dialect, count in self._tagged.most_common():
            self._say(f"Tags of {counted(count, 'picture')} come from {dialect}: {self._examples[dialect]}.")
        if not self._tagged and len(self._folders) > 1:
            self._say("No picture has tags. If the folders are classes, folder_tags=true takes their names.")
        if not self._any_rating:
            self._say("Nothing is filtered by rating: no metadata or tag in the source gives one.")

    def _not_input(self, entry: Entry) -> str | None:
        if entry.name in self._own:
            return own_files.REASON
        return entry.fault or ("an archive: to read it, name it as the source" if is_container(entry) else None)

    def _read_metadata(self) -> None:
        for entry in self._entries:
            self._own.notice(entry)
            if not tag_files.holds_tags(entry.name) and not dumps.may_hold_posts(entry):
                self.count += 1
                keys = [(key,) for key in (*posts.picture_keys(entry.name), _path_key(entry.name, whole=False))]
                self._database.executemany("INSERT OR IGNORE INTO wanted VALUES (?)", keys)
        with open_files(path := self._selection.metadata) as files:
            files = files if len(files) == 1 else list(filter(dumps.may_hold_posts, files))
            found = [self._read(entry, f"{path}/" if len(files) > 1 else "", named=True) for entry in files]
        if path and not any(found):
            raise UserError(f"metadata={path} holds no Danbooru posts, or the like. Name JSON or JSON Lines files.")
        for entry in self._entries:
            if self._not_input(entry):
                continue
            if dumps.may_hold_posts(entry) and self._read(entry, "", named=False) > 1:
                self._dumps.add(entry.name)
            elif tag_files.is_table(entry.name) or tag_files.kept_apart(entry.name):
                self._tables = True

    def _read(self, entry: Entry, prefix: str, named: bool) -> int:
        """Keep the file's posts that some picture wants. Returns 0 if it has none, 1 for a sidecar, else 2."""
        sidecar = entry.name.lower().endswith(".json") and not named
        try:
            records = dumps.records(entry)
            head = list(itertools.islice(records, _PROBED))
            if not head and not entry.name.lower().endswith((".json", ".parquet")):
                raise Unusable("it is empty")
            if (
                entry.name.lower().endswith(("metadata.jsonl", ".parquet"))
                and not named
                and head
                and "file name" in head[0]
            ):
                return 0
            sidecar = sidecar and len(head) == 1
            if not any(map(posts.is_post, head)):
                self._tables |= not named and any(tag_files.may_list_pictures(entry.name, record) for record in head)
                return 1 if sum(self._add_label(record, entry) for record in itertools.chain(head, records)) else 0
            export = SIDECARS if sidecar else f"{prefix}{posixpath.dirname(entry.name)}".rstrip("/") or "the dump"
            everything: Iterable[posts.Record] = itertools.chain(head, records)
            if len(head) == _PROBED:
                everything = progress(everything, entry.name, unit=" posts")
            for record in everything:
                self._add(record, export, entry.name)
                if not sidecar:
                    self._add_label(record, entry)
        except Unusable as error:
            # What it would have rated must not pass unfiltered. Other JSON is for `find_tags` to judge.
            mentions = dumps.ratings_mentioned(entry)
            if named or mentions > 1 or not entry.name.lower().endswith((".json", "metadata.jsonl")):
                raise UserError(f"Cannot read the metadata in {entry.name}: {error}.") from None
            if mentions:
                log.warning(f"Cannot read the metadata in {entry.name}: {error}.")
                self._evidence[SIDECARS].posts += 1
                self._evidence[SIDECARS].rated += 1
            return 0
        return 1 if sidecar else 2

    def _add(self, record: posts.Record, export: str, file: str) -> None:
        """A post is found by its id or md5, or by the file that it names."""
        self._evidence[export].add(record)
        keys = [key for key in posts.post_keys(record) if self._is_wanted(key)]
        if (written := _written(record)) and self._is_wanted(_path_key(written, whole=False)):
            path = posixpath.join(posixpath.dirname(file), written)
            paths = endings(folded(written)) if _ABSOLUTE.match(written) else [path, written][: 1 + ("/" in written)]
            keys += {_path_key(each) for each in paths}
        if keys:
            post = json.dumps(dataclasses.astuple(Post.parse(record, export)))
            rows = [(key, post, file.encode(errors="replace")) for key in keys]
            self._database.executemany("INSERT INTO posts VALUES (?, ?, ?)", rows)

    def _is_wanted(self, key: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM wanted WHERE key = ?", [key]).fetchone())

    def _add_label(self, record: posts.Record, file: Entry) -> bool:
        """Keep the rating of a record that names its picture's file."""
        if not (written := _written(record)):
            return False
        path = _folded(posixpath.join(posixpath.dirname(file.name), written))
        beside = _folded(tag_files.described_by(file.name)) in (path, posixpath.splitext(path)[0])
        if beside or (rating := ratings.of_record(record)) == "unrated":  # `find_tags` reads a sidecar
            return False
        paths, as_written = {path}, _folded(written)
        if _ABSOLUTE.match(written):
            paths.add(posixpath.basename(as_written))
        elif b"/" in as_written:
            paths.add(as_written)
        self._database.executemany("INSERT OR IGNORE INTO labels VALUES (?, ?)", [(path, rating) for path in paths])
        self._labelled = True
        return True

    def _labels(self, name: str) -> list[str]:
        """The ratings that its folder's name and such records give a picture."""
        found = [ratings.of_folder(posixpath.dirname("/".join(contained(name))))]
        if self._labelled:
            paths = [_folded(name), _folded(posixpath.splitext(name)[0])]
            query = "SELECT rating FROM labels WHERE path IN (?, ?) OR (path IN (?, ?) AND rating != 'safe')"
            found += (rating for (rating,) in self._database.execute(query, [*paths, *map(posixpath.basename, paths)]))
        return found

    def _decide(self) -> None:
        given = self._selection.s_means
        for export, evidence in self._evidence.items():
            self._meanings[export], why = (given, f"s_means={given}") if given else evidence.verdict()
            if evidence.rated_s:
                other = "safe" if self._meanings[export] == "sensitive" else "sensitive"
                override = "" if given else f" s_means={other} overrides this."
                self._say(f"In {export}, the rating s is taken as {self._meanings[export]}: {why}.{override}")

    def _meant(self, rating: str, export: str = SIDECARS) -> str:
        return self._meanings.get(export, self._selection.s_means or "sensitive") if rating == "s" else rating

    def _select(self, tagging: Tagging) -> None:
        # Sites rate every post, so among posts a picture without one is of unknown rating. Tags and flags are
        # often put only on the pictures that need them, and say nothing of the others.
        among_posts = any(evidence.rated for evidence in self._evidence.values())
        for entry in tagging.pictures:
            name, tags = entry.name, tagging.tags[entry.name]
            own = tagging.posts.get(name, [])
            listed, file = self._find(name, tagging)
            found = [*own, *(post for post in listed if not own or own[0].id in (None, post.id))]
            # Where they disagree, the strictest rating holds.
            by_rating = {self._meant(post.rating, post.export): post for post in reversed(found)}
            post = by_rating.get(ratings.strictest(by_rating))
            labels = [*tagging.labels.get(name, ()), *self._labels(name)]
            # A post's own export says what its `s` means, though a record of it may also name the file.
            labels = [label for label in labels if label != "s" or not post or post.rating != "s"]
            rating = ratings.strictest([*by_rating, *map(self._meant, labels)])
            judged = rating != "unrated" or among_posts or "safe" not in self._selection.ratings
            self._any_rating |= judged
            if post and not set(post.tags) <= set(tags):
                tagging.add_tags(name, post.tags, "posts", file)
            self._add_folder(name, tagging)
            tags[:] = dict.fromkeys(tags)
            if entry.hidden:
                tagging.rejected[name] = "hidden system file"
            elif reason := self._selection.reason_to_reject(tags, post, rating if judged else None):
                tagging.rejected[name] = reason
            elif post:
                tagging.facts[name] = {"post_id": post.id, "rating": rating, "characters": post.characters}
            elif rating != "unrated":
                tagging.facts[name] = {"rating": rating}
        tagging.pictures = [entry for entry in tagging.pictures if entry.name not in tagging.rejected]

    def _add_folder(self, name: str, tagging: Tagging) -> None:
        """As in kohya, a class stands in for a caption that is missing."""
        folder, asked = posixpath.dirname(name), self._selection.folder_tags
        if asked or (asked is None and not tagging.tags[name]):
            tagging.add_tags(name, *tag_files.read_folder(folder, bool(asked)), f"{folder}/")
            if len(self._folders) < 2 and name.lower().endswith(SUFFIXES):
                self._folders.add(folder)

    def _find(self, name: str, tagging: Tagging) -> tuple[list[Post], str]:
        """Its posts, and the file of the first. A path that several posts name is none's."""
        query = "SELECT DISTINCT post, file FROM posts WHERE key = ?"
        by_path = dict.fromkeys(map(_path_key, (name, contained(name)[-1])))
        for key in (*posts.picture_keys(name), *by_path) if self._evidence else ():
            rows = self._database.execute(query + " LIMIT 8" * (key in by_path), [key]).fetchall()
            found = [Post(*json.loads(post)) for post, _ in rows]
            if found and (key not in by_path or len({post.id or repr(post) for post in found}) == 1):
                for _, file in rows:
                    tagging.rejected.pop(file.decode(), None)  # it was used, though no picture has its name
                return found, rows[0][1].decode()
        return [], ""


def _written(record: posts.Record) -> str | None:
    """The name of its picture's file."""
    names = (record[name] for name in tag_files.FILE_FIELDS[:-2] if isinstance(record.get(name), str))
    return next(names, "").replace("\\", "/") or None


def _path_key(path: str, whole: bool = True) -> str:
    """Of a picture's path, or only of its name. gallery-dl records a name without its extension."""
    path = folded(path if whole else path.rpartition("/")[2])
    return printable(f"/{path.rpartition('.')[0] if path.endswith(SUFFIXES) else path}")


def _folded(path: str) -> bytes:
    return folded(path).encode(errors="replace")
