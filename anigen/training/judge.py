"""Scoring a run's snapshots: whether, when and with how many samples, and what the scores mean for the run."""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from anigen.metrics.scoring import SnapshotScorer
from anigen.models import export
from anigen.models.pictures import PictureModel
from anigen.runtime.errors import UserError
from anigen.runtime.files import atomic
from anigen.runtime.settings import Values
from anigen.training import pacing
from anigen.training.loop import TrainingLoop
from anigen.training.run import Run
from anigen.training.scoreboard import Point, Scoreboard, Verdict
from anigen.training.settings import Training

log = logging.getLogger(__name__)

# Guesses, in seconds, that the first score replaces: loading the extractor and the real pictures; a picture's features.
_PREPARING, _EXTRACTING = 3, {"cuda": 0.0005, "mps": 0.005, "cpu": 0.05}
_SHORTEST = 60  # seconds of training; in less, a single score would take far more than its share
_RECOUNT = 4  # the count changes once so many times more samples are affordable


def standing_verdict(run: Run, settings: Training, images: int) -> str | None:
    """Why the run stopped by itself, if it has."""
    verdict = Scoreboard.read(run).verdict if settings.early_stop else None
    return verdict.reason if verdict and (verdict.images, verdict.budget) == (images, settings.budget) else None


class Judge:
    """With a count, the extractor loads at once, so that a run that cannot get it stops before it trains.

    Without one, it loads for the first score, and a run that cannot get it goes on unscored.
    """

    def __init__(self, loop: TrainingLoop, run: Run, device: torch.device) -> None:
        self._loop, self._run = loop, run
        evaluate, model = loop.settings.evaluate, loop.recipe.model
        if evaluate.count and not isinstance(model, PictureModel):
            raise UserError(f"evaluate.count= is for models that draw from seeds. A {model.family} run scores itself.")
        self._count = evaluate.count if isinstance(evaluate.count, int) else 0
        self._paced = evaluate.is_paced(device.type) and isinstance(model, PictureModel)
        self._scorer = SnapshotScorer(loop.dataset, evaluate.extractor, device, brief=self._paced)
        if self._count:
            self._scorer.load()
        self._board, self._prepared = Scoreboard.read(run), False
        self._overhead = 0.0  # seconds that the latest snapshot took, apart from its score

    @property
    def active(self) -> bool:
        return self._paced or bool(self._count)

    def wants_snapshot(self) -> bool:
        """Between the usual ones, which lie too far apart to tell when to stop."""
        board, clock = self._board, self._loop.clock
        if not self.active or not board.points or self._loop.settings.snapshot_kimg:
            return False
        return pacing.is_due(board.scored_at, clock) and self._affords(board.cost, self._overhead)

    def scores(self, previews: Tensor, drawing_seconds: float, last: bool) -> Values:
        """Of the model as it is now. They hold an FD only if one is due; otherwise its previews are checked."""
        if not isinstance(model := self._loop.sampled, PictureModel):
            return {}
        try:
            if count := self._count or (self._paced and self._paced_count(drawing_seconds / len(previews), last)):
                return self._scored(model, count)
        except (UserError, torch.OutOfMemoryError) as error:
            if not self._paced:
                raise
            self._paced = False
            log.warning(
                f"This run is not scored, so it spends its whole budget and exports its last snapshot. "
                f"evaluate.count=0 asks for that. {str(error).splitlines()[0]}"
            )
        return self._scorer.watch(previews)

    def is_best(self, scores: Values) -> bool:
        return "fd" in scores and self._board.improving

    def prefers_earlier(self, scores: Values) -> bool:
        """Whether the best snapshot is a better export than this one. Without an FD, the last that had one tells."""
        if not self.active or not self._run.best.exists() or self.is_best(scores):
            return False
        return not self._board.improving or bool(scores.get("memorising"))

    def conclude(self, scores: Values, scoring_seconds: float, other_seconds: float, extra: bool) -> None:
        """Record a snapshot once `best` is written, and stop the run if it should. An `extra` one was only to score."""
        clock, settings, board = self._loop.clock, self._loop.settings, self._board
        self._overhead = other_seconds
        if "fd" not in scores:
            return
        verdict = None
        if settings.early_stop and not clock.finished:
            clock.stopped = board.reason_to_stop(clock.seconds / clock.expected_seconds)
            verdict = clock.stopped and Verdict(reason=clock.stopped, images=clock.images, budget=settings.budget)
        spent = board.spent + scoring_seconds + other_seconds * extra
        self._board = board.changed(spent=spent, scored_at=clock.seconds, verdict=verdict or board.verdict)
        self._board.write(self._run)

    def _affords(self, cost: float, besides: float = 0) -> bool:
        return pacing.affords(
            self._board.spent, cost + besides + _PREPARING * (not self._prepared), cost, self._loop.clock
        )

    def _paced_count(self, drawing_seconds: float, last: bool) -> int:
        """0 where this snapshot goes without."""
        board, clock = self._board, self._loop.clock
        if not board.points:
            each = drawing_seconds + _EXTRACTING[self._loop.device.type]
            count = pacing.count_for(each, clock)
            return count * (clock.seconds >= _SHORTEST if last else self._affords(count * each))
        count = min(int(board.method["samples"]), pacing.COUNTS[-1])
        more = pacing.count_for(each := board.cost / board.method["samples"], clock)
        if more >= _RECOUNT * count and not last and self._affords(more * each, besides=more * each):
            return more
        return count * (last or self._affords(count * each))

    def _scored(self, model: PictureModel, count: int) -> Values:
        self._scorer.prepare(count)
        self._prepared, began = True, time.perf_counter()
        scores = self._scorer(model, count)
        board = self._board.changed(cost=time.perf_counter() - began)
        if scores["method"] != board.method or not self._run.best.exists():
            board = board.changed(method=scores["method"], points=self._best_again(model, count))
        self._board = board.with_point(_point(self._loop.clock.images, scores))
        return scores

    def _best_again(self, model: PictureModel, count: int) -> tuple[Point, ...]:
        """Scores compare only within one method, so a new one starts with the best snapshot of the old."""
        if not (path := self._run.best).exists():
            return ()
        provenance = export.describe(path).provenance
        with _holding(model, path):
            scores = self._scorer(model, count)
            weights = export.serialise(model, provenance.model_copy(update={"scores": scores}))
        with atomic(path) as file:
            file.write(weights)
        return (_point(round(1000 * provenance.kimg), scores),)


def _point(images: int, scores: Values) -> Point:
    return Point(images=images, **{name: scores[name] for name in Point.model_fields if name != "images"})


@contextlib.contextmanager
def _holding(model: PictureModel, weights: Path) -> Iterator[None]:
    """Swapped in place, which takes no more of the device's memory and leaves a CUDA graph valid."""
    own = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
    try:
        model.load_state_dict(safetensors.torch.load(weights.read_bytes()))
        yield
    finally:
        model.load_state_dict(own)
