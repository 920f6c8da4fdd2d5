"""A snapshot: the sampled model's weights, its preview grid and scores, and the export that follows them."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from PIL import Image
from torch import Tensor

from anigen.data.imaging.grids import grid, save_png
from anigen.data.imaging.tensors import to_pictures
from anigen.data.metadata.tags import split
from anigen.metrics.scoring import SnapshotScorer
from anigen.models import export
from anigen.models.card import is_edited, model_card
from anigen.models.provenance import Provenance
from anigen.runtime import devices
from anigen.runtime.files import atomic, write_text
from anigen.training.callbacks.metrics_log import MetricsLog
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
    def __init__(self, loop: TrainingLoop, run: Run, metrics: MetricsLog, scorer: SnapshotScorer) -> None:
        self._loop, self._run, self._metrics, self._scorer = loop, run, metrics, scorer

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

    def take(self, scored: bool = True) -> None:
        loop, run, clock = self._loop, self._run, self._loop.clock
        pictures, sheet = self._preview()
        scores = {**self._scorer(loop.sampled, pictures), **loop.previews().scores()} if scored else {}
        numbers = {name: value for name, value in scores.items() if isinstance(value, float)}
        self._metrics.record({"kimg": clock.kimg, "seconds": round(clock.seconds, 3), **numbers})
        with _unless_held():
            self._metrics.plot()
        provenance = Provenance(
            name=run.folder.resolve().name,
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
        if is_edited(card := run.export.with_name("README.md")):
            log.warning(f"{card} has been edited, and is left as it is. Delete it to get one for the new weights.")
        else:
            with _unless_held():
                write_text(card, model_card(loop.sampled, provenance, self.example_prompt()))
        with _unless_held():
            save_png(run.export.with_name("grid.png"), sheet)
        weights = export.serialise(loop.sampled, provenance)
        for path in [run.export, *([run.best] if self._is_best(scores) else [])]:
            with contextlib.nullcontext() if clock.finished else _unless_held(), atomic(path) as file:
                file.write(weights)
        with atomic(run.snapshot(clock.images)) as file:  # last, so that repeating the command mends a kill before it
            file.write(weights)
        fd = f", FD {scores['fd']:.1f}" if "fd" in scores else ""
        log.info(f"Snapshot at {clock.kimg:g} kimg{fd}: {run.preview(clock.images)}")

    def _is_best(self, scores: Mapping[str, Any]) -> bool:
        """A model that copies its pictures scores well, but is not the best. Scores compare only within one method."""
        if "fd" not in scores or (scores["memorising"] and self._run.best.exists()):
            return False
        best = export.describe(self._run.best).provenance.scores if self._run.best.exists() else {}
        return bool(best.get("method") != scores["method"] or scores["fd"] < best["fd"])

    def _layout(self) -> Layout:
        loop = self._loop
        if loop.device.type == "cpu":
            count = 4 if loop.sampled.parameter_count > _SLOW_ON_CPU else 16
        else:
            count = 64 if max(loop.sampled.resolution) <= 128 else 16
        return loop.previews().layout(count)

    def _preview(self) -> tuple[Tensor, Image.Image]:
        layout, images = self._layout(), self._loop.clock.images
        pictures = self._loop.previews().render(layout)
        sheet = grid(to_pictures(pictures), layout.columns)
        with _unless_held():
            save_png(self._run.preview(images), sheet)
        self._metrics.show("samples", self._run.preview(images), images)
        return pictures, sheet
