"""A run's scores so far, and what follows from them: which snapshot is the best, and whether to stop."""

import contextlib
from typing import Self

from pydantic import ValidationError

from anigen.runtime.files import write_text
from anigen.runtime.settings import Settings, Values
from anigen.training.run import Run

_TIE = 2  # standard errors above the lowest FD, within which the later snapshot is preferred
_LEAST_GAIN = 0.01  # of FD, however little noise it has
_PATIENCE, _PATIENCE_SCORES = 2, 3  # FD falls as a power of the images seen, so patience is a factor of those
_MEMORISING_SCORES = 2  # in a row
_LOOKS_REAL = 0.1  # precision. Below it, a plateau may be the one that precedes learning, as a GAN's often is.
_SURE_FROM = 0.25  # of the budget, after which any plateau counts


class Point(Settings):
    images: int
    fd: float
    fd_noise: float  # its standard error
    precision: float
    memorising: bool


class Verdict(Settings):
    """It stands while the run is where it was, with the budget that it had."""

    reason: str
    images: int
    budget: tuple[float | None, float | None]


class Scoreboard(Settings):
    method: Values = {}  # noqa: RUF012
    points: tuple[Point, ...] = ()  # all by that method, the earliest first
    scored_at: float = 0  # seconds of training
    cost: float = 0  # seconds that the latest score took
    spent: float = 0  # seconds that all of them took, with the snapshots that were taken only for them
    verdict: Verdict | None = None

    @classmethod
    def read(cls, run: Run) -> Self:
        """Without one, the best snapshot is scored again and the record starts from there."""
        with contextlib.suppress(FileNotFoundError, ValidationError):
            return cls.model_validate_json(run.scoreboard.read_bytes())
        return cls()

    def write(self, run: Run) -> None:
        write_text(run.scoreboard, self.model_dump_json(indent=1))

    def changed(self, **values: object) -> Self:
        return self.model_copy(update=values)

    def with_point(self, point: Point) -> Self:
        """Points from there on are dropped: the run was killed, and has done that work again."""
        return self.changed(points=(*(each for each in self.points if each.images < point.images), point))

    @property
    def best(self) -> Point:
        """The latest of those that tie for the lowest FD. A model that copies scores well, but is not the best."""
        if not (honest := [each for each in self.points if not each.memorising]):
            return self.points[0]
        lowest = min(honest, key=lambda each: each.fd)
        return [each for each in honest if each.fd <= lowest.fd + _TIE * lowest.fd_noise][-1]

    @property
    def improving(self) -> bool:
        """As far as is known."""
        return not self.points or self.best == self.points[-1]

    def reason_to_stop(self, share: float) -> str | None:
        """`share` is how much of its budget the run has spent."""
        recent = self.points[-_MEMORISING_SCORES:]
        if len(recent) == _MEMORISING_SCORES and all(each.memorising for each in recent):
            return "it has begun to memorise its pictures"
        gained = self.points[0]  # small gains add up, since they are measured from the last clear one
        for each in self.points:
            if each.fd < gained.fd - max(gained.fd_noise, _LEAST_GAIN * gained.fd):
                gained = each
        since = [each for each in self.points if each.images > gained.images]
        flat = len(since) >= _PATIENCE_SCORES and since[-1].images >= _PATIENCE * gained.images
        if flat and (gained.precision >= _LOOKS_REAL or share >= _SURE_FROM):
            return f"FD has not improved since {gained.images / 1000:g} kimg"
        return None
