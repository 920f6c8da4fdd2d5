"""train.py, under the timing lock from the end of compiling. It also times the bare step, for comparison."""

import time
from collections.abc import Callable
from unittest import mock

import torch

from anigen.commands import runner
from benchmarks.common import TIMING

_BARE_STEPS = 30


def main() -> None:
    runner.set_up_process()
    from anigen.training import graphs
    from anigen.training.fast_step import Batch
    from anigen.training.keeper import Keeper
    from anigen.training.module import TrainingModule

    warm_up, prepare, save = graphs.warm_up, TrainingModule._prepare, Keeper._save

    def locked_warm_up(function: Callable[[], object]) -> None:
        TIMING.acquire()
        warm_up(function)

    def prepare_and_time(module: TrainingModule, example: Batch) -> None:
        prepare(module, example)
        if module.form.graphed and module.settings.run:
            seconds = 0.0
            for step, inputs in zip(module.steps, module._inputs(example, module.steps), strict=True):
                with step.undone():  # on one batch, with no loader and outside Lightning
                    step(inputs)
                    torch.cuda.synchronize()
                    start = time.perf_counter()
                    for _ in range(_BARE_STEPS):
                        step(inputs)
                    torch.cuda.synchronize()
                    seconds += (time.perf_counter() - start) / _BARE_STEPS / step.phase.every
            (module.settings.run / "bare_step_seconds").write_text(str(seconds))

    def unlock_and_save(keeper: Keeper, snapshot: bool) -> None:
        module = keeper._module
        if module.clock.finished and not module.settings.evaluate.count:
            TIMING.release(force=True)
        save(keeper, snapshot)
        (keeper._run.folder / "peak_bytes").write_text(str(torch.cuda.max_memory_reserved()))

    with (
        mock.patch.object(graphs, "warm_up", locked_warm_up),
        mock.patch.object(TrainingModule, "_prepare", prepare_and_time),
        mock.patch.object(Keeper, "_save", unlock_and_save),
    ):
        runner.run("anigen.commands.train")


if __name__ == "__main__":
    main()
