"""One pass over a source's footage. Repeats and the held-out split are decided here, in the source's order."""

import contextlib
import functools
import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

from anigen.data.imaging.signatures import from_thumbnail
from anigen.data.ingest.following import SCENE, History, Origin, SourceFile
from anigen.data.ingest.ledger import Ledger
from anigen.data.ingest.rejections import RejectionCounter, rule_of
from anigen.data.ingest.resuming import ResumableBuild
from anigen.data.store import clips, shards
from anigen.data.store.shards import Sample
from anigen.runtime.cluster import spread
from anigen.runtime.files import digest, printable
from anigen.runtime.progress import progress
from anigen.runtime.settings import counted
from anigen.runtime.workers import core_count
from data_prep.clipping.footage import Footage
from data_prep.clipping.settings import Clipping
from data_prep.clipping.splits import CROSSING, Span, Splits
from data_prep.clipping.worker import Candidate, Cut, Cutter

log = logging.getLogger(__name__)

_REPEATED = "repeated: from "
_OVERRIDES = {"static": "a lower held=", "repeated": "duplicates=true"}
_WORTH_WORKERS = 2**20  # bytes


class ClipBuilder:
    def __init__(self, settings: Clipping, by_source: bool, build: ResumableBuild) -> None:
        self._settings, self._by_source, self._build = settings, by_source, build
        self._ledger, self._history = build.ledger, build.history
        self._splits = Splits(build.ledger.database, settings.held_out, by_source)
        self._rejections = RejectionCounter("clips", _OVERRIDES)
        self._to_cut: set[str] = set()  # the names of the footage whose stored clips cannot be reused

    def run(self, footage: Sequence[Footage], others: Mapping[str, str]) -> None:
        settings, ledger, build = self._settings, self._ledger, self._build
        build.begin(lambda: map(self._source_file, footage))
        for name, reason in others.items():
            ledger.skip(printable(name), reason)
        waiting = [each for each in footage if ledger.stamp(printable(each.name)) is None]
        if (waiting or not build.extended) and build.published and build.published.maker == "clips":
            self._splits.learn(self._history.samples, build.published.settings.get("split") == "source")
        self._to_cut = {name for name in (printable(each.name) for each in footage) if not self._is_reusable(name)}
        new = [each for each in waiting if printable(each.name) in self._to_cut]
        worth = len(new) > 1 and sum(file.size for each in new for file in each.files) > _WORTH_WORKERS
        workers = min(len(new), core_count()) * worth if settings.workers is None else settings.workers
        # Two threads at least, so that the cores of workers that have run out of videos still decode.
        threads = min(core_count(), max(2, core_count() // max(1, workers)))
        cutter = self._cutter(threads)
        cuts = build.resources.enter_context(contextlib.closing(spread(cutter, new, workers, settings.cluster)))
        for each in progress(waiting, "Cutting"):
            name = printable(each.name)
            if name not in self._to_cut and not self._now_repeats(name) and (now := self._history.now(name)):
                build.carry(name, name, now[1], now[0])
            else:
                self._record(cut := next(cuts) if name in self._to_cut else cutter(each))
                cut.spool.unlink(missing_ok=True)  # before the commit, or a kill could leave it to be published
            ledger.commit()
        cuts.close()
        self._rejections.warn()

    def _source_file(self, footage: Footage) -> SourceFile:
        return SourceFile(
            printable(footage.name), footage.stamp, footage.content, agrees=functools.partial(self._agrees, footage)
        )

    def _agrees(self, footage: Footage, history: History) -> bool:
        """For a ledger without `origins`: whether the stored clips are those that the video now gives.

        Such a ledger has only each video's size and time, and overlapping clips where a video had changed. A video
        with another size or time is cut again, to compare.
        """
        source, name = self._settings.source, printable(footage.name)
        paths = [source if source.is_file() else source / file.name for file in footage.files]
        listing = [(f.name, f.size, path.stat().st_mtime_ns) for f, path in zip(footage.files, paths, strict=True)]
        parts = history.parts(name)
        if history.stamp(name) == digest(listing):
            return all(a.place[1] < b.place[0] for a, b in itertools.pairwise(parts))
        cut = self._cutter(core_count())(footage)
        cut.spool.unlink(missing_ok=True)
        return [_key(name, candidate) for candidate in cut.candidates] == [part.key for part in parts]

    def _cutter(self, threads: int) -> Cutter:
        return Cutter(self._settings, self._settings.out.absolute() / shards.STAGING, threads)

    def _is_reusable(self, name: str) -> bool:
        """It is unchanged, and so are the videos that it was found to repeat."""
        if not self._build.reuses or not self._history.is_unchanged(name):
            return False
        repeated = (part.reason for part in self._history.parts(name) if rule_of(part.reason or "") == "repeated")
        originals = {str(reason).removeprefix(_REPEATED).rpartition(SCENE)[0] for reason in repeated}
        return all(map(self._history.is_unchanged, originals))

    def _now_repeats(self, name: str) -> bool:
        """Whether a video that was cut before it shows one of its drawings."""
        if self._settings.duplicates or not any(self._ledger.stamp(other) for other in self._to_cut):
            return False
        drawings = (from_thumbnail(thumbnail) for _, thumbnail, _ in self._history.signatures(name))
        originals = (self._ledger.original(drawing, whole=True) or "" for drawing in drawings)
        return any(scene.rpartition(SCENE)[0] in self._to_cut for scene in originals)

    def _record(self, cut: Cut) -> None:
        ledger, history, name = self._ledger, self._history, printable(cut.name)
        origin = Origin(history.source, cut.content, "", "")
        ledger.add_file(name, cut.stamp, "x".join(map(str, cut.size)), cut.reason, origin)
        if cut.reason:
            return
        if cut.broken:
            log.warning(f"{name}: left out {counted(len(cut.broken), 'broken frame')}, from frame {min(cut.broken)}.")
        with cut.spool.open("rb") as spool:
            for candidate, reason, held_out in self._decisions(name, cut):
                first, last = candidate.drawings[0], candidate.drawings[-1]
                place = first.start, last.start + last.hold - 1
                old = (
                    None
                    if reason or not self._build.reuses
                    else history.key(name, cut.content, place, ledger.has_key, self._settings.duplicates)
                )
                ledger.add_crop(
                    key := old or history.free_key(_key(name, candidate), name, ledger.has_key), name, place, reason
                )
                self._rejections.add(reason)
                if not reason:
                    for drawing in candidate.drawings:
                        ledger.add_signature(f"{name}{SCENE}{candidate.scene}", drawing.signature, whole=True)
                    ledger.add_sample(_sample(key, cut, candidate, held_out, spool))

    def _decisions(self, name: str, cut: Cut) -> Iterator[tuple[Candidate, str | None, bool]]:
        """Each clip, any reason to reject it, and whether it is held out. Record each before asking for the next."""
        for _, members in itertools.groupby(cut.candidates, lambda each: self._by_source or each.scene):
            group = list(members)
            spans = [_span(each) for each in group if not each.reason]
            sides = iter(self._splits.decide(name, cut.content, spans))
            for candidate in group:
                side = None if candidate.reason else next(sides)
                reason = candidate.reason or self._repeats(candidate, f"{name}{SCENE}{candidate.scene}")
                if side and not reason:
                    self._splits.remember(name, cut.content, _span(candidate), side)
                yield candidate, reason or (None if side else CROSSING), bool(side and side.held_out)

    def _repeats(self, candidate: Candidate, scene: str) -> str | None:
        """Its first, middle and last drawings all occur in other scenes, wherever those were divided into clips."""
        if self._settings.duplicates:
            return None
        drawings = [candidate.drawings[i] for i in (0, len(candidate.drawings) // 2, -1)]
        originals = [self._ledger.original(drawing.signature, whole=True, besides=scene) for drawing in drawings]
        return f"{_REPEATED}{originals[0]}" if all(originals) else None


def _key(name: str, candidate: Candidate) -> str:
    return digest([name, candidate.drawings[0].start, [each.kept.content for each in candidate.drawings]])


def _span(candidate: Candidate) -> Span:
    first, last = candidate.drawings[0], candidate.drawings[-1]
    return Span(first.start, last.start + last.hold - 1, [each.signature for each in candidate.drawings])


def _sample(key: str, cut: Cut, candidate: Candidate, held_out: bool, spool: BinaryIO) -> Sample:
    drawings = candidate.drawings
    spool.seek(drawings[0].kept.offset)
    record = clips.record(printable(cut.name), drawings[0].start, [drawing.hold for drawing in drawings], held_out)
    record["seconds"] = [round(drawing.ends - drawing.appears, 4) for drawing in drawings]
    record["scene"], record["crop"] = candidate.scene, cut.crop
    return Sample.clip(key, cut.suffix, [spool.read(drawing.kept.size) for drawing in drawings], record)


def usual_size(ledger: Ledger) -> tuple[int, int]:
    """Clips keep their own shapes, and the dataset is read in the commonest. A file's digest is its clips' size."""
    sizes = Counter(ledger.samples_by_digest()) or Counter(["8x8"])
    width, height = map(int, sizes.most_common(1)[0][0].split("x"))
    return width, height
