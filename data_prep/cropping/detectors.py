"""Which detectors a crop needs, and which of their detections count."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from anigen.pretrained import cascade, yolo
from anigen.pretrained.boxes import KINDS, ONLY_CLASS, Detection, Kind, kind_of
from anigen.pretrained.weights import WeightsFile
from anigen.runtime.errors import UserError
from data_prep.cropping.settings import BoxesSettings, CascadeSettings, DetectorSettings, Preset, YoloSettings

ANNOTATIONS = "boxes"
_PUBLISHED_WINDOWS = 6  # minNeighbors=5


@dataclass(frozen=True)
class Finder:
    """A detector, and which of its detections count as which kind."""

    identity: str  # detections are reused wherever this and the picture are the same
    detector: cascade.Cascade | yolo.Yolo | None  # None takes annotations
    thresholds: Mapping[Kind, float]  # of the kinds that it supplies
    kind: Kind  # of its only class, and of `classes`
    classes: tuple[str, ...] = ()

    def kind_of(self, label: str) -> Kind | None:
        return self.kind if label in (ONLY_CLASS, *self.classes) else kind_of(label)

    def accepted(self, detections: Iterable[Detection]) -> list[tuple[Kind, Detection]]:
        named = [(self.kind_of(d.label), d) for d in detections]
        return [(kind, d) for kind, d in named if kind and d.score >= self.thresholds.get(kind, float("inf"))]


def finders(settings: DetectorSettings, preset: Preset, device: str) -> list[Finder]:
    if preset.from_figure and preset.kind != "face":
        raise UserError(f"crop.from_figure=true frames faces, and this preset crops a {preset.kind}.")
    if isinstance(settings, BoxesSettings):
        return [Finder(ANNOTATIONS, None, dict.fromkeys(KINDS, settings.threshold or 0), preset.kind, settings.classes)]
    return [_cascade(settings, preset)] if isinstance(settings, CascadeSettings) else _yolos(settings, preset, device)


def _threshold(settings: DetectorSettings, usual: float, least: float, most: float) -> float:
    if settings.threshold is not None and not least <= settings.threshold <= most:
        raise UserError(f"detector.threshold={settings.threshold:g}: give {least:g} to {most:g}, such as {usual:g}.")
    return usual if settings.threshold is None else settings.threshold


def _cascade(settings: CascadeSettings, preset: Preset) -> Finder:
    if preset.kind != "face" or preset.from_figure:
        raise UserError(
            "detector=cascade finds only faces. For figures and hands, use detector=yolo or detector=boxes."
        )
    if not settings.weights:
        raise UserError(f"detector=cascade needs detector.weights=, such as a copy of {cascade.PUBLISHED}")
    detector = cascade.Cascade(WeightsFile(settings.weights, "detector.weights"), settings.min_size)
    threshold = _threshold(settings, _PUBLISHED_WINDOWS, cascade.LEAST_SCORE, 1000)
    return Finder(detector.identity(), detector, {"face": threshold}, "face")


def _yolos(settings: YoloSettings, preset: Preset, device: str) -> list[Finder]:
    """`weights` supplies every kind that has no model of its own, so that naming it downloads nothing."""
    target = preset.kind
    own: dict[Kind, str] = {kind: file for kind in KINDS if (file := getattr(settings, kind))}
    if own.get(target) == "none" or (target in own and settings.weights):
        raise UserError(f"Name the model that finds each {target} once: in detector.weights= or detector.{target}=.")
    thresholds = yolo.THRESHOLDS | {target: _threshold(settings, yolo.THRESHOLDS[target], yolo.LEAST_SCORE, 1)}

    def finder(weights: WeightsFile, kind: Kind, supplied: Iterable[Kind]) -> Finder:
        classes = settings.classes if kind == target else ()
        detector = yolo.Yolo(weights, kind, classes, settings.size, device)
        return Finder(detector.identity(), detector, {each: thresholds[each] for each in supplied}, kind, classes)

    chosen = [
        finder(WeightsFile(file, f"detector.{kind}"), kind, [kind]) for kind, file in own.items() if file != "none"
    ]
    rest = [kind for kind in KINDS if kind not in own]
    if settings.weights:
        return [finder(WeightsFile(settings.weights, "detector.weights"), target, rest), *chosen]
    needed = {"hand"} if target == "hand" else {target, "face", "hand", *(["figure"] * preset.from_figure)}
    published = [kind for kind in rest if kind in needed]
    files = {kind: yolo.published(kind, f"detector.{kind}", _without_hub(kind, preset)) for kind in published}
    return [*(finder(file, kind, [kind]) for kind, file in files.items()), *chosen]


def _without_hub(kind: Kind, preset: Preset) -> str:
    if kind != preset.kind and not (kind == "figure" and preset.from_figure):
        return f"Or look for no {kind}s, with detector.{kind}=none."
    if preset.kind == "face" and not preset.from_figure:
        return (
            f"Or, for frontal faces, download {cascade.PUBLISHED} and add "
            "detector=cascade detector.weights=lbpcascade_animeface.xml"
        )
    return "Or draw boxes and use detector=boxes, or train a detector on them with `python -m data_prep detector`."
