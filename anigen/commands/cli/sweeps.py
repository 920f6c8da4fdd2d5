"""`anigen train -m`: each job in a process of its own, and then a table and a sheet of them all.

A fresh process is given its job's settled values and nothing else. So a crash ends only that job, and the ranks that
Lightning starts from its command line all train the same one.
"""

import csv
import importlib
import json
import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import filelock
from PIL import Image

from anigen.commands.cli import process, sweep_jobs, sweep_scores
from anigen.data.imaging.grids import is_our_png, labelled_grid, save_png
from anigen.models.provenance import beside_real
from anigen.runtime.errors import UserError
from anigen.runtime.files import check_ours, digest, locked, starts_with, write_csv, write_text
from anigen.runtime.settings import Values, reduced, sides
from anigen.runtime.workers import STOP_SIGNALS
from anigen.training import locations
from anigen.training.run import Run
from anigen.training.settings import Training

log = logging.getLogger(__name__)

TABLE, SHEET, DONE = "sweep.csv", "sweep.png", ".finished"
_HEADER = ("job", "metric", "value", "status")
_DETAILS = ("fd_real", "fd_real_estimated", "memorising", "method")  # further columns, for an FD
_FINISHED = "finished"
_REQUEUE_SECONDS = 30
_HIGHER_IS_BETTER = {"psnr", "precision", "recall", "adherence", "usage", "perplexity", "images_per_second"}
_SHOWN, _SHOWN_SIDE = 64, 384  # jobs in the sheet, and the size of each one's grid


@dataclass(frozen=True)
class Result:
    folder: str
    failure: str | None
    metric: str | None
    value: float | None
    details: Values = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return Path(self.folder).name

    @property
    def status(self) -> str:
        return self.failure or _FINISHED

    @property
    def cost(self) -> float:
        """Lower is better. Copying its pictures gives a model a low FD, and the last place."""
        if self.value is None or self.details.get("memorising"):
            return math.inf
        return -self.value if self.metric in _HIGHER_IS_BETTER else self.value

    @property
    def score(self) -> str:
        memorising = ", memorising" * bool(self.details.get("memorising"))
        return f"{self.metric} {self.value:.5g}{beside_real(self.details)}{memorising}" if self.metric else ""


def _notes() -> Path:
    """The runner gives each command its own, which the jobs' machines must share."""
    return Path(os.environ["ANIGEN_SWEEPS"])


def run_job(values: Values, given: Values, parent: Path, name: str) -> float:
    """Gives the cost, for a sweeper to lower. Of the job's `values`, `given` are those that are not just defaults."""
    _check_ours(parent)
    folder = sweep_jobs.folder_for(values, parent, name)
    values = {**values, "run": str(folder)}
    metric, done = values["rank_by"], folder / DONE
    stamp, failure = digest({**locations.relative(values, parent), "rank_by": None}), None
    scored = sweep_scores.is_measured(folder) or not sweep_scores.wants_fd(metric)
    if done.is_file() and done.read_text() == stamp and scored:
        log.info(f"{folder} has finished already.")
    elif status := _train(given | {"run": str(folder)}):
        failure = f"killed by signal {-status}" if status < 0 else f"exit status {status}"
        log.warning(f"The job {folder.name} failed ({failure}). The sweep goes on.")
    elif not values["dry_run"] and _is_first_task():
        write_text(done, stamp)
    score = sweep_scores.Score() if failure or values["dry_run"] else sweep_scores.read(folder, metric)
    result = Result(str(folder), failure, score.metric, score.value, _details(score.details))
    if _is_first_task() and (failure or not values["dry_run"]):
        write_text(_notes() / f"result-{digest(str(folder))}.json", json.dumps(asdict(result)))
    return result.cost


def _details(scores: Values) -> Values:
    """The method leaves out how samples were drawn, which is part of what is ranked."""
    if not scores:
        return {}
    method = scores["method"]
    shown = f"{method['samples']} samples and {method['references']} pictures of {method['dataset'][:8]}"
    shown += f" at {sides(method['resolution'])} in {method['extractor']}"
    return {name: scores.get(name) for name in _DETAILS} | {"method": shown}


def _is_first_task() -> bool:
    return not int(os.environ.get("SLURM_PROCID", 0))


def _check_ours(parent: Path) -> None:
    check_ours(parent / TABLE, starts_with(",".join(_HEADER).encode()), "run")
    check_ours(parent / SHEET, lambda path: is_our_png(path) or (parent / TABLE).exists(), "run")


def _train(values: Values) -> int:
    """The job trains while this process holds a lock. So on any system it saves and stops if the sweep does."""
    stops: list[int] = []
    _notes().mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(_notes() / f"{uuid.uuid4().hex}.lock") as wanted:

        def stop(number: int, _: object) -> None:
            stops.append(number)
            wanted.release()

        handlers = {number: signal.signal(number, stop) for number in STOP_SIGNALS}
        try:
            line = [sys.executable, "-m", __name__, json.dumps(values), wanted.lock_file]
            status = subprocess.call(line, stdin=subprocess.DEVNULL)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    for warning in set(stops) - {signal.SIGINT, signal.SIGTERM}:
        if callable(handlers[signal.Signals(warning)]):  # submitit's, which queues the job again and exits
            signal.raise_signal(warning)
            time.sleep(_REQUEUE_SECONDS * (not _is_first_task()))  # if another task ended first, SLURM might kill that
    if stops:
        raise SystemExit(128 + stops[0])
    return status


def summarise() -> None:
    """Of the jobs that this command ran or found finished. It fails if any of them did."""
    results = [Result(**json.loads(path.read_bytes())) for path in _notes().glob("result-*.json")]
    for parent in sorted({Path(result.folder).parent for result in results}):
        _report(parent, [result for result in results if Path(result.folder).parent == parent])
    if failed := sum(bool(result.failure) for result in results):
        raise UserError(f"{failed} of {len(results)} jobs failed. Repeating the command tries those again.")


def _report(parent: Path, results: Sequence[Result]) -> None:
    """The table and the sheet also keep the jobs of earlier sweeps into this folder."""
    width = max(len(result.name) for result in results)
    for each in _ranked(results):
        log.info(f"{each.name:{width}}  {each.score or each.status}")
    if not any(result.metric or result.failure for result in results):
        log.info("Nothing ranks these jobs, since they have no FD. rank_by= takes any column of metrics.csv.")
    with locked(parent / sweep_jobs.RECORDS, wait=True):
        _check_ours(parent)
        everything = _ranked({result.name: result for result in (*_earlier(parent), *results)}.values())
        if len(methods := {each.details["method"] for each in everything if each.details.get("method")}) > 1:
            log.warning(f"These FDs do not compare, since their methods differ: {'; '.join(sorted(methods))}.")
        grids = {each: Run(Path(each.folder)).export.with_name("grid.png") for each in everything}
        if shown := [each for each in everything if grids[each].exists()][:_SHOWN]:
            labels = [f"{each.name}: {each.score}" if each.metric else each.name for each in shown]
            save_png(parent / SHEET, labelled_grid([_fitted(grids[each]) for each in shown], labels, ["samples"]))
            rows = (
                (each.name, each.metric, each.value, each.status, *map(each.details.get, _DETAILS))
                for each in everything
            )
            write_csv(parent / TABLE, rows, _HEADER + _DETAILS)
            log.info(f"Wrote {parent / TABLE} and {SHEET}")


def _ranked(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda each: (each.metric is None, each.metric or "", each.cost, each.folder))


def _earlier(parent: Path) -> list[Result]:
    if not (parent / TABLE).exists():
        return []
    try:
        with (parent / TABLE).open(encoding="utf-8", newline="") as file:
            return [
                Result(
                    str(parent / row["job"].removeprefix("'")),
                    None if row["status"] == _FINISHED else row["status"],
                    row["metric"] or None,
                    float(row["value"]) if row["metric"] else None,
                    {
                        "fd_real": float(row["fd_real"]) if row.get("fd_real") else None,
                        **{name: row[name] == "True" for name in ("fd_real_estimated", "memorising") if row.get(name)},
                        "method": row.get("method"),
                    },
                )
                for row in csv.DictReader(file)
            ]
    except (TypeError, ValueError, csv.Error):
        raise UserError(f"{parent / TABLE} is not as a sweep wrote it. Move it away, and repeat the command.") from None


def _fitted(path: Path) -> Image.Image:
    with Image.open(path) as picture:
        cell = Image.new("RGB", (_SHOWN_SIDE, _SHOWN_SIDE), "white")
        cell.paste(picture.resize(reduced(picture.size, _SHOWN_SIDE - 8)), (4, 4))
        return cell


def train_and_score(values: Values) -> None:
    """What a job's own process does."""
    settings = Training.parse(values)
    assert settings.run
    if not settings.dry_run:
        sweep_scores.forget(settings.run)
    reports = importlib.import_module("anigen.commands.train").train(values)
    if reports and sweep_scores.wants_fd(settings.rank_by):
        sweep_scores.measure(settings.run, settings)


def _serve(values: Values, lock: str) -> None:
    def stop_with_the_sweep() -> None:
        with filelock.FileLock(lock).acquire(poll_interval=0.2):
            signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=stop_with_the_sweep, daemon=True).start()
    process.set_up_process()
    with process.exiting_quickly(), process.reported("train"):
        train_and_score(values)


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]), sys.argv[2])
