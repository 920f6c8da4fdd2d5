"""train.py, under the timing lock from the end of compiling. It also times the bare step, for comparison."""

import time
from typing import Any
from unittest import mock

import torch

from anigen.commands import runner
from benchmarks.common import TIMING


def main() -> None:
    runner.set_up_process()
    from anigen.training import graphs, hardware
    from anigen.training.keeper import Keeper

    warm_up = graphs.warm_up

    def locked_warm_up(function: Any) -> None:
        TIMING.acquire()
        warm_up(function)

    def time_bare_steps(keeper: Keeper, trainer: Any, module: Any) -> None:
        """The run has saved, so these steps, on one batch and outside Lightning, change nothing."""
        if module.form.graphed:
            start = time.perf_counter()
            for _ in range(50):
                for step in module.steps:
                    step(step._batch)
            hardware.synchronize(module.device)
            (module.settings.run / "bare_step_seconds").write_text(str((time.perf_counter() - start) / 50))
            (module.settings.run / "peak_bytes").write_text(str(torch.cuda.max_memory_reserved()))

    with (
        mock.patch.object(graphs, "warm_up", locked_warm_up),
        mock.patch.object(Keeper, "on_train_end", time_bare_steps),
    ):
        runner.run("anigen.commands.train")


if __name__ == "__main__":
    main()
