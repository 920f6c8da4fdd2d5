"""`anigen train -m`: each job in a process of its own, and then a table and a sheet of them all.

A fresh process is given its job's settled values and nothing else. So a crash ends only that job, and the ranks that
Lightning starts from its command line all train the same one.
"""

import json
import logging
import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from anigen.data.grids import labelled_grid, save_png
from anigen.errors import UserError
from anigen.files import digest, write_csv, write_text
from anigen.settings import reduced
from anigen.training.run import Run

log = logging.getLogger(__name__)

TABLE, SHEET, DONE = "sweep.csv", "sweep.png", ".finished"
_USUAL = "fd", "psnr", "loss"  # the first that a job has ranks it, unless another is chosen
_HIGHER_IS_BETTER = {"psnr", "precision", "recall", "adherence", "usage", "perplexity", "images_per_second"}
_SHOWN, _SHOWN_SIDE = 64, 384  # jobs in the sheet, and the size of each one's grid


@dataclass(frozen=True)
class Result:
    folder: str
    failure: str | None
    metric: str | None
    value: float | None

    @property
    def cost(self) -> float:
        """Lower is better."""
        return math.inf if self.value is None else -self.value if self.metric in _HIGHER_IS_BETTER else self.value


def _notes() -> Path:
    """The runner gives each command its own, which the jobs' machines must share."""
    return Path(os.environ["ANIGEN_SWEEPS"])


def run_job(values: Mapping[str, Any], folder: Path) -> float:
    """Gives the cost, for a sweeper to lower."""
    values = {**values, "run": str(folder)}
    metric, done = values["rank_by"], folder / DONE
    stamp, failure = digest({**values, "rank_by": None}), None
    if done.is_file() and done.read_text() == stamp:
        log.info(f"{folder} has finished already.")
    elif status := _train(values):
        failure = f"killed by signal {-status}" if status < 0 else f"exit status {status}"
        log.warning(f"The job {folder.name} failed ({failure}). The sweep goes on.")
    elif not values["dry_run"] and not int(os.environ.get("SLURM_PROCID", 0)):
        write_text(done, stamp)
    result = Result(str(folder), failure, *((None, None) if failure else _score(folder, metric)))
    if not int(os.environ.get("SLURM_PROCID", 0)):
        write_text(_notes() / f"result-{digest(str(folder))}.json", json.dumps(asdict(result)))
    return result.cost


def _train(values: Mapping[str, Any]) -> int:
    """A signal that ends the sweep first lets the job save."""
    stops: list[int] = []
    line = [sys.executable, "-m", __name__, json.dumps(values)]
    with subprocess.Popen(line, stdin=subprocess.PIPE) as job:

        def stop(number: int, _: object) -> None:
            stops.append(number)
            job.terminate()

        handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            job.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    if stops:
        raise SystemExit(128 + stops[0])
    return job.returncode


def _score(folder: Path, metric: str | None) -> tuple[str | None, float | None]:
    """The latest value in the job's metrics."""
    if not (latest := {name: value for row in Run(folder).metrics() for name, value in row.items()}):
        return None, None
    if metric and metric not in latest:
        log.warning(f"{folder.name} has no {metric} to rank by, only {', '.join(latest)}.")
    name = next((name for name in ([metric] if metric else _USUAL) if name in latest), None)
    return name, latest[name] if name else None


def summarise() -> None:
    """Of the jobs that this command ran or found finished. It fails if any of them did."""
    results = [Result(**json.loads(path.read_bytes())) for path in _notes().glob("result-*.json")]
    if not results:
        return
    results.sort(key=lambda result: (result.metric is None, result.metric or "", result.cost, result.folder))
    parent = Path(os.path.commonpath([Path(result.folder).parent for result in results]))
    names = [str(Path(result.folder).relative_to(parent)) for result in results]
    rows = [
        (name, each.metric, each.value, each.failure or "finished") for name, each in zip(names, results, strict=True)
    ]
    for name, metric, value, status in rows:
        log.info(f"{name:{max(map(len, names))}}  {f'{metric} {value:.5g}' if metric else status}")
    if not any(result.metric or result.failure for result in results):
        log.info("Nothing ranks these jobs. evaluate.count=2048 scores them by FD, and rank_by= takes any metric.")
    grids = {name: parent / name / "export" / "grid.png" for name in names}
    if shown := [row for row in rows if grids[row[0]].exists()][:_SHOWN]:
        labels = [f"{name}: {metric} {value:.4g}" if metric else name for name, metric, value, _ in shown]
        save_png(parent / SHEET, labelled_grid([_fitted(grids[row[0]]) for row in shown], labels, ["samples"]))
        write_csv(parent / TABLE, rows, header=("job", "metric", "value", "status"))
        log.info(f"Wrote {parent / TABLE} and {SHEET}")
    if failed := sum(bool(result.failure) for result in results):
        raise UserError(f"{failed} of {len(results)} jobs failed. Repeating the command tries those again.")


def _fitted(path: Path) -> Image.Image:
    with Image.open(path) as picture:
        cell = Image.new("RGB", (_SHOWN_SIDE, _SHOWN_SIDE), "white")
        cell.paste(picture.resize(reduced(picture.size, _SHOWN_SIDE - 8)), (4, 4))
        return cell


def _serve(values: dict[str, Any]) -> None:
    from anigen.commands import runner

    def stop_with_the_sweep() -> None:
        os.read(0, 1)  # returns when the sweep's end of the pipe closes
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_the_sweep, daemon=True).start()
    runner.set_up_process()
    with runner.reported("train"):
        from anigen.commands import runs

        runs.train(values)


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]))
