"""When a run saves, takes snapshots and stops."""

import signal
import threading
import time
from types import FrameType
from typing import Any

import pytorch_lightning as pl
import torch

from anigen.runtime import devices
from anigen.runtime.workers import STOP_SIGNALS
from anigen.training import checkpoint
from anigen.training.callbacks.progress import Diverged, ProgressCallback
from anigen.training.callbacks.snapshots import Snapshots
from anigen.training.checkpoint import Identity
from anigen.training.loop import TrainingLoop
from anigen.training.run import Run

_SNAPSHOT_MINUTES = (0.5, 1, 2, 3, 5, 10, 20, 30, 60)  # of training; after these, hourly
_AGREE_STEPS = 10  # how often several ranks compare what is due, which waits for the devices


class CheckpointCallback(pl.Callback):
    """`snapshots` is None on every rank but the first. `identity` is saved along with the run's progress."""

    def __init__(
        self,
        loop: TrainingLoop,
        run: Run,
        identity: Identity,
        progress: ProgressCallback,
        snapshots: Snapshots | None,
    ) -> None:
        self._loop, self._run, self._identity = loop, run, identity
        self._progress, self._snapshots = progress, snapshots
        self._saved_at = loop.clock.seconds
        self._snapshot_number = self._snapshots_due()
        self._handlers: dict[int, Any] = {}
        self.signal = 0  # that stopped the run

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.received_sigterm:  # while loading data; Lightning would exit with success
            raise SystemExit(128 + signal.SIGTERM)
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._notice) for number in STOP_SIGNALS}
        if self._snapshots and not self._loop.clock.images:
            self._snapshots.begin()

    def release_signals(self) -> None:
        for number, handler in self._handlers.items():
            if number != signal.SIGTERM:  # Lightning restores that one itself
                signal.signal(number, handler)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        loop, clock = self._loop, self._loop.clock
        snapshot = self._snapshots_due() > self._snapshot_number
        save = clock.seconds - self._saved_at >= 60 * loop.settings.save_minutes
        extra = bool(self._snapshots and self._snapshots.wanted())
        due = [self.signal, int(clock.finished), int(snapshot), int(extra), int(save)]
        if trainer.world_size > 1:
            if loop.steps_taken % _AGREE_STEPS and clock.images_left > 0:
                return
            due = loop.all_gather(torch.tensor(due)).amax(0).tolist()  # type: ignore[union-attr]
        if not any(due):
            return
        stopped_by, finished, snapshot_due, extra_due = due[:4]
        self.signal = self.signal or stopped_by
        usual = bool(stopped_by or finished or snapshot_due)
        self._save(snapshot=usual or bool(extra_due), last=bool(finished), extra=not usual)
        trainer.should_stop = bool(stopped_by or finished or clock.stopped)

    def _notice(self, number: int, _: FrameType | None) -> None:
        """Stop after this step. Before the first there is nothing to save, and a second Ctrl-C stops at once."""
        if not self._loop.steps or self.signal == number == signal.SIGINT:
            raise SystemExit(128 + number)
        self.signal = number

    def _snapshots_due(self) -> int:
        clock, every_kimg = self._loop.clock, self._loop.settings.snapshot_kimg
        if every_kimg:
            return clock.images // max(1, round(every_kimg * 1000))
        minutes = clock.seconds / 60
        return sum(minutes >= mark for mark in _SNAPSHOT_MINUTES) + int(minutes // 60)

    def _save(self, snapshot: bool, last: bool, extra: bool) -> None:
        loop, clock = self._loop, self._loop.clock
        devices.synchronize(loop.device)
        began = time.perf_counter()
        self._progress.record(reset=False)
        self._progress.clear()
        progress = loop.progress()
        if not all(weight.isfinite().all() for weight in progress["weights"].values()):
            raise Diverged(clock.kimg)
        if self._snapshots:
            checkpoint.save(self._run.checkpoint, self._identity, progress)
            if snapshot:
                self._snapshots.take(began, last, extra, scored=not self.signal)  # scoring can take minutes
        clock.stopped = loop.trainer.strategy.broadcast(clock.stopped)  # for which the other ranks wait
        self._saved_at, self._snapshot_number = clock.seconds, self._snapshots_due()
        clock.resume()
