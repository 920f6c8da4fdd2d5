"""The train command in this process, timed from the end of compiling."""

import contextlib
import gc
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import hydra
import pytorch_lightning as pl
import torch
from omegaconf import OmegaConf

from anigen.api import training
from anigen.commands.cli import overrides, process
from anigen.commands.cli.schema import Schema
from anigen.runtime import devices, presets
from anigen.runtime.files import write_text
from anigen.training.loop import TrainingLoop
from anigen.training.step.fast_step import FastStep

_FILE = "timings.json"
_BARE_STEPS = 30


@dataclass(frozen=True)
class Timings:
    bare_images_per_second: float  # of the step on one batch, with no loader and outside Lightning
    peak_bytes: int  # held by torch on the card

    @classmethod
    def of(cls, run: Path) -> "Timings":
        return cls(**json.loads((run / _FILE).read_bytes()))


class Timed(pl.Callback):
    """Enters `alone` once every phase is compiled and recorded, and leaves it when training ends."""

    def __init__(self, alone: Callable[[], contextlib.AbstractContextManager[object]]) -> None:
        self._alone, self._turn = alone, contextlib.ExitStack()
        self._bare_speed = 0.0

    def on_train_batch_start(self, trainer: pl.Trainer, loop: pl.LightningModule, *_: Any) -> None:
        if self._bare_speed:
            return
        assert isinstance(loop, TrainingLoop)
        loop.ready()
        self._turn.enter_context(self._alone())
        seconds = sum(_bare_seconds(step, loop.device) / step.phase.every for step in loop.steps)
        self._bare_speed = loop.batch_size / seconds
        self._write(loop)
        loop.clock.resume()

    def on_train_end(self, trainer: pl.Trainer, loop: pl.LightningModule) -> None:
        assert isinstance(loop, TrainingLoop)
        self._write(loop)
        self._turn.close()

    def on_exception(self, *_: Any) -> None:
        self._turn.close()

    def _write(self, loop: TrainingLoop) -> None:
        assert loop.settings.run
        timings = Timings(self._bare_speed, torch.cuda.max_memory_reserved())
        write_text(loop.settings.run / _FILE, json.dumps(asdict(timings)))


def _bare_seconds(step: FastStep, device: torch.device) -> float:
    with step.undone():
        for calls in (1, _BARE_STEPS) if step.mode.graphed else (1,):
            devices.synchronize(device)
            start = time.perf_counter()
            for half in list(step.halves) * calls:
                half()
        devices.synchronize(device)
        return (time.perf_counter() - start) / calls


def composed(settings: Sequence[object]) -> dict[str, Any]:
    """The values that the train command makes of that command line."""
    Schema.of("anigen.commands.train").register()
    with hydra.initialize_config_dir(str(presets.CONF)):
        arguments = overrides.for_hydra("train", list(map(str, settings)))
        values: Any = OmegaConf.to_container(hydra.compose("train", arguments), resolve=True)
        return overrides.given_settings(values, arguments)


def train(values: dict[str, Any], callbacks: Sequence[pl.Callback]) -> None:
    process.set_up_process()
    training.train_run(values, callbacks)
    if torch.cuda.is_initialized():  # the next run starts with an empty card
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
