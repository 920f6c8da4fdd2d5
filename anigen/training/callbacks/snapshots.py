"""A snapshot: the sampled model's weights, its preview grid and scores, and the export that follows them."""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from torch import Tensor

from anigen.data.imaging.grids import grid, save_png
from anigen.data.imaging.tensors import to_pictures
from anigen.data.metadata.tags import split
from anigen.models import export
from anigen.models.card import is_edited, model_card
from anigen.models.provenance import Provenance, shown_fd
from anigen.runtime import devices
from anigen.runtime.files import atomic, write_text
from anigen.runtime.settings import Values
from anigen.training import thinning
from anigen.training.callbacks.metrics_log import MetricsLog
from anigen.training.judge import Judge
from anigen.training.loop import TrainingLoop
from anigen.training.previews import Layout
from anigen.training.run import Run

log = logging.getLogger(__name__)

_SLOW_ON_CPU = 5_000_000  # parameters


@contextlib.contextmanager
def _unless_held() -> Iterator[None]:
    """Windows cannot replace a file that a viewer has open. That is no reason to stop training."""
    try:
        yield
    except PermissionError as error:
        log.warning(f"{error.filename2 or error.filename} is not updated: another program has it open.")


class Snapshots:
    def __init__(self, loop: TrainingLoop, run: Run, metrics: MetricsLog, judge: Judge) -> None:
        self._loop, self._run, self._metrics, self._judge = loop, run, metrics, judge

    def begin(self) -> None:
        """Real pictures, laid out like the previews that follow them, and the preview before training."""
        samples, columns = self._layout()
        with _unless_held():
            save_png(self._run.reals, grid(list(map(Image.fromarray, self._loop.dataset.read(samples)[0])), columns))
        self._preview()

    def example_prompt(self) -> str:
        tags, knows = self._loop.dataset.index.tags, self._loop.sampled.knows
        trigger = split(self._loop.settings.trigger or "")
        known = ([tag for tag in tags(i) if knows(tag) and tag not in trigger] for i in self._layout().samples)
        fullest: list[str] = max((each[:2] for each in known), key=len)
        return ", ".join([*trigger, *fullest])

    def wanted(self) -> bool:
        """Whether one is due for the sake of its score."""
        return self._judge.wants_snapshot()

    def take(self, began: float, last: bool, extra: bool = False, scored: bool = True) -> None:
        """`began` is when training paused for it, by `time.perf_counter`. An `extra` one is only for its score."""
        loop, run, clock, judge = self._loop, self._run, self._loop.clock, self._judge
        pictures, sheet, drawing_seconds = self._preview()
        scoring = time.perf_counter()
        scores = judge.scores(pictures, drawing_seconds, last) if scored else {}
        scoring_seconds = (time.perf_counter() - scoring) * ("fd" in scores)
        scores |= loop.previews().scores() if scored else {}
        now = {"kimg": clock.kimg, "seconds": round(clock.seconds, 3)}
        numbers = {name: value for name, value in scores.items() if isinstance(value, float)}
        self._metrics.record(now | numbers | ({"fd_samples": scores["method"]["samples"]} if "fd" in scores else {}))
        with _unless_held():
            self._metrics.plot()
        provenance = self._provenance(scores)
        weights = export.serialise(loop.sampled, provenance)
        if judge.is_best(scores):
            self._write(run.best, weights, last)
        earlier = judge.prefers_earlier(scores)
        judge.conclude(scores, scoring_seconds, time.perf_counter() - began - scoring_seconds, extra)
        if earlier:
            self._export_best(last or clock.finished)
        else:
            self._export(weights, provenance, sheet, last or clock.finished)
        self._write(run.snapshot(clock.images), weights, True)  # last, so that repeating the command mends a kill
        if keep := loop.settings.snapshots_kept:
            thinning.thin(run, keep)
        others = time.perf_counter() - began - scoring_seconds
        self._metrics.record(now | {"scoring_seconds": round(scoring_seconds, 3), "snapshot_seconds": round(others, 3)})
        fd = f", {shown_fd(scores)}" if "fd" in scores else ""
        log.info(f"Snapshot at {clock.kimg:g} kimg{fd}: {run.preview(clock.images)}")

    def _provenance(self, scores: Values) -> Provenance:
        loop, clock = self._loop, self._loop.clock
        return Provenance(
            name=self._run.folder.resolve().name,
            dataset=loop.dataset.name,
            pictures=len(loop.dataset.kept),
            kimg=clock.kimg,
            minutes=round(clock.seconds / 60, 3),
            hardware=devices.describe(loop.device),
            size=loop.settings.size or "base",
            batch=loop.batch_size,
            seed=loop.settings.seed,
            fine_tuned=loop.settings.init is not None,
            trigger=loop.settings.trigger,
            scores=scores,
        )

    def _export_best(self, last: bool) -> None:
        provenance, sheet = export.describe(self._run.best).provenance, None
        with contextlib.suppress(OSError), Image.open(self._run.preview(round(1000 * provenance.kimg))) as preview:
            sheet = preview.convert("RGB")
        self._export(self._run.best.read_bytes(), provenance, sheet, last)

    def _export(self, weights: bytes, provenance: Provenance, sheet: Image.Image | None, last: bool) -> None:
        if is_edited(card := self._run.export.with_name("README.md")):
            log.warning(f"{card} has been edited, and is left as it is. Delete it to get one for the new weights.")
        else:
            with _unless_held():
                write_text(card, model_card(self._loop.sampled, provenance, self.example_prompt()))
        if sheet:
            with _unless_held():
                save_png(self._run.export.with_name("grid.png"), sheet)
        self._write(self._run.export, weights, last)

    @staticmethod
    def _write(path: Path, weights: bytes, needed: bool) -> None:
        with contextlib.nullcontext() if needed else _unless_held(), atomic(path) as file:
            file.write(weights)

    def _layout(self) -> Layout:
        loop = self._loop
        if loop.device.type == "cpu":
            count = 4 if loop.sampled.parameter_count > _SLOW_ON_CPU else 16
        else:
            count = 64 if max(loop.sampled.resolution) <= 128 else 16
        return loop.previews().layout(count)

    def _preview(self) -> tuple[Tensor, Image.Image, float]:
        """The pictures, their grid, and the seconds that drawing them took."""
        layout, images, began = self._layout(), self._loop.clock.images, time.perf_counter()
        pictures = self._loop.previews().render(layout).cpu()
        seconds = time.perf_counter() - began
        sheet = grid(to_pictures(pictures), layout.columns)
        with _unless_held():
            save_png(self._run.preview(images), sheet)
        self._metrics.show("samples", self._run.preview(images), images)
        return pictures, sheet, seconds
