"""A run's progress, in images seen and seconds spent training. Lightning's step counts measure neither."""

import math
import time
from dataclasses import dataclass


@dataclass
class Clock:
    kimg_budget: float | None
    minutes_budget: float | None
    images: int = 0
    seconds: float = 0.0
    stopped: str | None = None  # why the run ended before its budget
    _since: float = 0.0

    @property
    def kimg(self) -> float:
        return self.images / 1000

    @property
    def finished(self) -> bool:
        return self.images_left <= 0 or self.seconds_left <= 0 or bool(self.stopped)

    @property
    def expected_seconds(self) -> float:
        """Of training in all, if the budget is spent at the speed so far."""
        return self.seconds + max(0, min(self.seconds_left, self.images_left * self.seconds / self.images))

    @property
    def images_left(self) -> float:
        return round(self.kimg_budget * 1000) - self.images if self.kimg_budget else math.inf

    @property
    def seconds_left(self) -> float:
        return self.minutes_budget * 60 - self.seconds if self.minutes_budget else math.inf

    def resume(self) -> None:
        """The time since the last `advance`, spent compiling, saving or evaluating, does not count."""
        self._since = time.perf_counter()

    def advance(self, images: int = 0) -> None:
        now = time.perf_counter()
        self.images += images
        self.seconds += now - self._since
        self._since = now
