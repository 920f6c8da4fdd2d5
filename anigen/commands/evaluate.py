"""`anigen evaluate`: a model's scores against a dataset."""

import json
import logging
from pathlib import Path
from typing import Any

from pydantic import Field

from anigen.commands.loading import ModelCommand
from anigen.commands.scoring import score
from anigen.data.grids import save_png
from anigen.data.opening import open_dataset
from anigen.files import digest, write_text
from anigen.metrics.evaluation import Evaluator, memorises
from anigen.metrics.features import Extractor
from anigen.settings import UserPath
from anigen.training import hardware

log = logging.getLogger(__name__)


class Evaluate(ModelCommand):
    data: str | None = Field(min_length=1)
    count: int = Field(ge=2)
    references: int = Field(ge=2)
    extractor: str
    out: UserPath | None


def main(values: dict[str, Any]) -> None:
    settings, options = Evaluate.split(values)
    model = settings.load()
    dataset = open_dataset(settings.data_path(settings.data), model.resolution)
    with hardware.device_errors("Lower batch=, or use device=cpu."):
        evaluator = Evaluator(dataset, Extractor(settings.extractor, model.device), settings.references)
        report = score(model, evaluator, settings.count, options)
    kimg = model.provenance["kimg"]
    scores = report.scores | {"model": model.provenance["hash"], "kimg": kimg}
    method = scores["method"]
    out = settings.out or (settings.run if settings.run.is_dir() else Path()) / "evaluations"
    name = f"{kimg:010.3f}-{digest([scores['model'], method])[:8]}"  # other settings never replace a report
    write_text(out / f"{name}.json", json.dumps(scores, indent=1, ensure_ascii=False))
    save_png(out / f"{name}-nearest.png", report.closest)
    log.info(
        f"{method['samples']:,} samples at {kimg:g} kimg against {method['references']:,} real pictures, "
        f"in the features of {method['extractor']}\n"
        f"FD         {scores['fd']:.1f}\n"
        f"KID        {scores['kid']:.3f}\n"
        f"Precision  {scores['precision']:.3f}\n"
        f"Recall     {scores['recall']:.3f}\n"
        f"Nearest    {scores['nearest']:.3f} from a training picture (real pictures: {scores['nearest_real']:.3f})\n"
        f"Copies     {scores['copies']:.1%} (real pictures: {scores['copies_real']:.1%})\n"
        f"Wrote {out / name}.json, and the closest pairs in {name}-nearest.png"
    )
    memorises(scores["copies"])
