"""What a run records: metrics.csv, curves.png and wandb."""

import contextlib
import csv
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pytorch_lightning.loggers import WandbLogger

from anigen.runtime.errors import UserError
from anigen.runtime.files import atomic, write_csv
from anigen.runtime.settings import Values
from anigen.training import locations
from anigen.training.run import Run
from anigen.training.settings import Training

_CLOCK = ("kimg", "seconds")
_UNPLOTTED = (*_CLOCK, "scoring_seconds", "snapshot_seconds", "fd_noise", "fd_samples")
_REAL = "_real"  # ends the name of what real pictures score, which is drawn beside the model's
_CURVE_POINTS = 500


class MetricsLog:
    """Rows of numbers, each at some kimg. Not every row has every column."""

    def __init__(self, run: Run, kimg: float, wandb: WandbLogger | None) -> None:
        """Rows after `kimg` are dropped: the run was killed before it saved that work, and will do it again."""
        self._run, self._wandb = run, wandb
        self._columns: list[str] = list(_CLOCK)
        self._unwritten: list[dict[str, float]] = []
        self._rewrite([row for row in self._run.metrics() if row["kimg"] <= kimg])

    def record(self, row: Mapping[str, float]) -> None:
        self._unwritten.append(dict(row))
        with contextlib.suppress(PermissionError):  # Excel locks a file that it shows; the rows wait
            if all(set(waiting) <= set(self._columns) for waiting in self._unwritten):
                with self._run.table.open("a", encoding="utf-8", newline="") as file:
                    csv.DictWriter(file, self._columns, lineterminator="\n").writerows(self._unwritten)
            else:
                self._rewrite([*self._run.metrics(), *self._unwritten])
            self._unwritten = []
        if self._wandb:
            self._wandb.log_metrics(row, step=round(row["kimg"] * 1000))

    def show(self, name: str, picture: Path, images: int) -> None:
        if self._wandb:
            self._wandb.log_image(name, [str(picture)], step=images)

    def plot(self) -> None:
        from matplotlib.figure import Figure

        rows = [*self._run.metrics(), *self._unwritten]
        if not (names := [name for name in _columns(rows) if name not in _UNPLOTTED and not name.endswith(_REAL)]):
            return
        across = min(3, len(names))
        down = -(-len(names) // across)
        figure = Figure((4 * across, 2.8 * down), layout="constrained")
        for i, name in enumerate(names):
            points = np.array([(row["kimg"], row[name]) for row in rows if name in row])
            kimg, values = np.array(
                [part.mean(0) for part in np.array_split(points, min(len(points), _CURVE_POINTS))]
            ).T
            axes = figure.add_subplot(down, across, i + 1, title=name, xlabel="kimg")
            axes.plot(kimg, values, marker="." if len(kimg) < 30 else None)
            if reals := [(row["kimg"], row[name + _REAL]) for row in rows if name + _REAL in row]:
                axes.plot(*np.array(reals).T, "--", marker="_", color="grey", label="real pictures")
                axes.legend()
            axes.set_yscale("log" if values.max() > 4 * values.min() > 0 else "linear")
            axes.grid(alpha=0.3, which="both")
        with atomic(self._run.folder / "curves.png") as file:
            figure.savefig(file, format="png")

    def _rewrite(self, rows: list[dict[str, float]]) -> None:
        columns = _columns(rows)
        write_csv(self._run.table, ([row.get(name) for name in columns] for row in rows), header=columns)
        self._columns = columns


def _columns(rows: list[dict[str, float]]) -> list[str]:
    return list(dict.fromkeys([*_CLOCK, *(name for row in rows for name in row)]))


def wandb_logger(settings: Training, folder: Path, run_id: str) -> WandbLogger | None:
    logger = settings.logger
    if logger.mode == "disabled":
        return None
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # `run_training` puts the environment back
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    if logger.mode == "online" and not wandb.login(prompt=False):
        wandb.teardown()  # trying to log in started its thread
        raise UserError("logger.mode=online needs an account. Run `wandb login`, or set WANDB_API_KEY.")
    options: Values = {
        "mode": logger.mode,
        "resume": "allow" if logger.mode == "online" else None,
        "reinit": "create_new",  # beside any run of the caller's own
        "entity": logger.entity,
        "config": locations.named(settings.model_dump(mode="json")),
        "settings": wandb.Settings(console="off", disable_git=True, save_code=False),
    }
    # Absolute, since wandb's service may have been started from another folder.
    run = wandb.init(name=folder.name, dir=folder.absolute(), id=run_id, project=logger.project, **options)
    run.define_metric("*", step_metric="trainer/global_step")  # which holds the images seen
    return WandbLogger(experiment=run)


def finish_wandb(logger: WandbLogger) -> None:
    """Also ends wandb's service and its threads, unless the caller has a run of its own."""
    import wandb

    logger.experiment.finish()
    if wandb.run is None:
        wandb.teardown()
