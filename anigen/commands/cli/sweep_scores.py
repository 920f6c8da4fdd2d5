"""What ranks a sweep's job. Losses differ in meaning between jobs, and so do the counts of a run's own scores."""

import gc
import json
import logging
from pathlib import Path
from typing import NamedTuple

from anigen.runtime.errors import UserError
from anigen.runtime.files import write_text
from anigen.runtime.settings import Values
from anigen.training import locations
from anigen.training.run import Run
from anigen.training.settings import Training

log = logging.getLogger(__name__)

_FILE = ".sweep-scores.json"  # in the job's folder; empty where the job has no FD
_COUNTS, _COUNTS_ON_CPU = (1024, 4096), (256, 512)  # samples and references


class Score(NamedTuple):
    metric: str | None = None
    value: float | None = None
    details: Values = {}  # noqa: RUF012  # all the scores that came with an FD


def wants_fd(rank_by: str | None) -> bool:
    return rank_by in (None, "fd")


def is_measured(folder: Path) -> bool:
    return (folder / _FILE).exists()


def forget(folder: Path) -> None:
    (folder / _FILE).unlink(missing_ok=True)


def measure(folder: Path, asked: Training) -> None:
    """Score the export at counts that are the same for every job. It runs in the job's own process."""
    gc.collect()  # what training holds of the device's memory
    try:
        scores = {} if asked.evaluate.count == 0 else _measured(Run(folder), asked.trainer.accelerator)
        write_text(folder / _FILE, json.dumps(scores))
    except UserError as error:
        log.warning(f"{folder.name} has no FD to rank by. {error}")


def _measured(run: Run, device: str) -> Values:
    import anigen
    from anigen.metrics.neighbours import is_memorising
    from anigen.models.pictures import PictureModel

    settings = locations.relocated(run.recorded() or {}, run.folder)["evaluate"]
    if not isinstance(model := anigen.load(run.folder, device=device), PictureModel):
        return {}
    if "fd" in (own := model.provenance.scores) and own["method"]["samples"] == settings["count"]:
        return own
    count, references = _COUNTS_ON_CPU if model.device.type == "cpu" else _COUNTS
    count = count if settings["count"] in (None, 0, "auto") else settings["count"]
    log.info(f"Scoring {count:,} samples of the export, to rank the job.")
    scores: Values = dict(
        anigen.evaluate(model, count=count, references=references, extractor=settings["extractor"]).scores
    )
    return scores | {"memorising": is_memorising(scores["copies"], scores["copies_real"])}


def read(folder: Path, rank_by: str | None) -> Score:
    """The export's FD, or else the latest value in the job's metrics."""
    if wants_fd(rank_by) and is_measured(folder) and (scores := json.loads((folder / _FILE).read_bytes())):
        return Score("fd", scores["fd"], scores)
    latest = {name: value for row in Run(folder).metrics() for name, value in row.items()}
    if (metric := rank_by or "psnr") in latest and metric != "fd":
        return Score(metric, latest[metric])
    if rank_by and latest:
        log.warning(f"{folder.name} has no {rank_by} to rank by, only {', '.join(latest)}.")
    return Score()
