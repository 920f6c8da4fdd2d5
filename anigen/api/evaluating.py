"""Scoring a model against real pictures."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from anigen.api import calling, loading
from anigen.api.settings import Evaluate
from anigen.data.imaging.grids import is_our_png, save_png
from anigen.data.metadata.tags import split
from anigen.models import options
from anigen.runtime.files import check_ours, digest, write_text
from anigen.runtime.isolation import environment_kept, isolated
from anigen.runtime.settings import AnyPath, takes

if TYPE_CHECKING:
    from anigen.metrics.evaluation import Scores
    from anigen.models.base import Model
    from anigen.models.pictures import PictureModel

_SAMPLES, _ANSWERS = 2048, 128  # `count`, for a model that draws from seeds and for one that does not


@dataclass(frozen=True)
class DistributionReport:
    """Of a model that draws from seeds."""

    title: str
    scores: "Scores"
    sheet: Image.Image = field(repr=False)  # the samples nearest to training pictures, each beside that picture
    files: tuple[Path, ...] = ()  # with `out`: the JSON and the sheet


@dataclass(frozen=True)
class FidelityReport:
    """Of an in-betweener or a tokeniser, whose outputs have right answers."""

    title: str
    scores: dict[str, dict[str, dict[str, float]]]  # by resolution, method and metric
    sheet: Image.Image = field(repr=False)
    files: tuple[Path, ...] = ()


@takes(Evaluate)
@environment_kept()
def evaluate(
    run: "AnyPath | Model", data: AnyPath | None = None, **settings: Any
) -> DistributionReport | FidelityReport:
    """Score a run's model, or a loaded one. The report is written only if `out` is given.

    It also takes the model's sampling options. Samples take real pictures' tags, without guidance unless it is set.
    """
    names = (each.name for each in options.merged(options.of_families(), figures=False))
    model, parsed, own = calling.begin(Evaluate, run, {"data": data, **settings}, names)
    own |= parsed.model_dump(include={"frames", "resolution"}, exclude_none=True)
    from anigen.models.pictures import PictureModel
    from anigen.runtime import devices

    with isolated(model.device), devices.device_errors("Lower batch= or resolution=, or use device=cpu."):
        return _distribution(model, parsed, own) if isinstance(model, PictureModel) else _fidelity(model, parsed, own)


def _distribution(model: "PictureModel", settings: Evaluate, own: Mapping[str, object]) -> DistributionReport:
    from anigen.data.loading.opening import open_dataset
    from anigen.metrics.evaluation import Evaluator, memorises
    from anigen.metrics.scoring import score
    from anigen.pretrained.features import Extractor

    model.sampling_class.parse(own)
    dataset = open_dataset(loading.dataset_path(model, settings.data), model.resolution)
    if dataset.name == model.provenance.dataset.partition(" + ")[0]:
        dataset = dataset.tagged(split(model.provenance.trigger or ""))
    evaluator = Evaluator(dataset, Extractor(settings.extractor, model.device), settings.references)
    found = score(model, evaluator, settings.count or _SAMPLES, own)
    method = found.scores["method"]
    title = (
        f"{method['samples']:,} samples at {model.provenance.kimg:g} kimg against {method['references']:,} real "
        f"pictures, in the features of {method['extractor']}"
    )
    memorises(found.scores["copies"], found.scores["copies_real"])
    files = _write(model, settings.out, found.scores, found.closest, "nearest") if settings.out else ()
    return DistributionReport(title, found.scores, found.closest, files)


def _fidelity(model: "Model", settings: Evaluate, own: Mapping[str, object]) -> FidelityReport:
    from anigen.data.loading.opening import open_dataset
    from anigen.models.capabilities import Comparable, require

    dataset = open_dataset(loading.dataset_path(model, settings.data), fit=lambda resolution: resolution)
    count = settings.count or _ANSWERS
    found = require(model, Comparable).compare(dataset, count, settings.vgg, own)
    method = {"count": count, "dataset": dataset.contents, "vgg": Path(settings.vgg).name, **own}
    stored = {"scores": found.tables, "method": method}
    files = _write(model, settings.out, stored, found.sheet, "sheet") if settings.out else ()
    return FidelityReport(found.title, found.tables, found.sheet, files)


def _write(model: "Model", out: Path, scores: Mapping[str, object], sheet: Image.Image, kind: str) -> tuple[Path, ...]:
    """The name depends on the weights and the method, so a report with other settings is kept."""
    made = {"model": model.provenance.hash, "kimg": model.provenance.kimg}
    name = f"{made['kimg']:010.3f}-{digest([made['model'], scores['method']])[:8]}"
    report, shown = out / f"{name}.json", out / f"{name}-{kind}.png"
    check_ours(report, lambda path: path.is_file() and f'"model": "{made["model"]}"'.encode() in path.read_bytes())
    check_ours(shown, lambda path: is_our_png(path) or report.exists())
    write_text(report, json.dumps({**scores, **made}, indent=1, ensure_ascii=False))
    save_png(shown, sheet)
    return report, shown
