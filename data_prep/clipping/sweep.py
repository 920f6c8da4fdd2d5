"""One pass over a source's footage. Repeats and the held-out split are decided here, in the source's order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from tqdm import tqdm

from anigen.cluster import spread
from anigen.data import clips, shards
from anigen.data.shards import Sample
from anigen.data.tally import Tally
from anigen.files import digest, printable
from anigen.workers import core_count
from data_prep.clipping.footage import Footage
from data_prep.clipping.settings import Clipping
from data_prep.clipping.worker import Candidate, Cut, Cutter
from data_prep.ledger import Ledger

_OVERRIDES = {"static": "a lower held=", "repeated": "duplicates=true"}
_WORTH_WORKERS = 2**20  # bytes


class Sweep:
    def __init__(self, settings: Clipping, by_source: bool, ledger: Ledger) -> None:
        self._settings, self._by_source, self._ledger = settings, by_source, ledger
        self._tally = Tally("clips", _OVERRIDES)
        groups = ledger.sources_with_samples() if by_source else ledger.signed_names()
        self._numbers = {group: number for number, group in enumerate(groups)}

    def run(self, footage: Sequence[Footage], others: Mapping[str, str]) -> None:
        settings, ledger = self._settings, self._ledger
        for name, reason in others.items():
            ledger.skip(printable(name), reason)
        new = [each for each in footage if ledger.stamp(printable(each.name)) != each.stamp]
        worth = len(new) > 1 and sum(file.size for each in new for file in each.files) > _WORTH_WORKERS
        workers = min(len(new), core_count()) * worth if settings.workers is None else settings.workers
        # Two threads at least, so that the cores of workers that have run out of videos still decode.
        threads = min(core_count(), max(2, core_count() // max(1, workers)))
        cutter = Cutter(settings, settings.out.absolute() / shards.STAGING, threads)
        for cut in tqdm(spread(cutter, new, workers, settings.cluster), "Cutting", len(new), leave=False, disable=None):
            self._record(cut)
            cut.spool.unlink(missing_ok=True)  # first, or a kill could leave it to be published
            ledger.commit()
        self._tally.warn()

    def _record(self, cut: Cut) -> None:
        ledger, name = self._ledger, printable(cut.name)
        ledger.add_file(name, cut.stamp, "x".join(map(str, cut.size)), cut.reason)
        if cut.reason:
            return
        with cut.spool.open("rb") as spool:
            for candidate in cut.candidates:
                first, last = candidate.drawings[0], candidate.drawings[-1]
                if ledger.has_sample(key := digest([name, first.start, [each.content for each in candidate.drawings]])):
                    continue
                scene = f"{name} at frame {candidate.scene}"
                reason = candidate.reason or self._repeats(candidate, scene)
                ledger.add_crop(key, name, (first.start, last.start + last.hold - 1), reason)
                self._tally.add(reason)
                if not reason:
                    for drawing in candidate.drawings:
                        ledger.add_signature(scene, drawing.signature, whole=True)
                    held_out = self._is_held_out(name if self._by_source else scene)
                    ledger.add_sample(_sample(key, cut, candidate, held_out, spool))

    def _repeats(self, candidate: Candidate, scene: str) -> str | None:
        """Its first, middle and last drawings all occur in other scenes, wherever those were divided into clips."""
        if self._settings.duplicates:
            return None
        drawings = [candidate.drawings[i] for i in (0, len(candidate.drawings) // 2, -1)]
        originals = [self._ledger.original(drawing.signature, whole=True, besides=scene) for drawing in drawings]
        return f"repeated: from {originals[0]}" if all(originals) else None

    def _is_held_out(self, group: str) -> bool:
        """A source or a scene keeps its number, so the new clips of a changed file join its old ones' split."""
        return clips.is_held_out(self._numbers.setdefault(group, len(self._numbers)), self._settings.held_out)


def _sample(key: str, cut: Cut, candidate: Candidate, held_out: bool, spool: BinaryIO) -> Sample:
    drawings = candidate.drawings
    spool.seek(drawings[0].offset)
    record = clips.record(
        printable(cut.name),
        drawings[0].start,
        [drawing.hold for drawing in drawings],
        held_out,
        seconds=[round(drawing.ends - drawing.appears, 4) for drawing in drawings],
        scene=candidate.scene,
        crop=cut.crop,
    )
    return Sample.clip(key, cut.suffix, [spool.read(drawing.size) for drawing in drawings], record)


def usual_size(ledger: Ledger) -> tuple[int, int]:
    """Clips keep their own shapes, and the dataset is read in the commonest. A file's digest is its clips' size."""
    sizes = Counter(ledger.samples_by_digest()) or Counter(["8x8"])
    width, height = map(int, sizes.most_common(1)[0][0].split("x"))
    return width, height
