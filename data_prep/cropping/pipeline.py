"""From illustrations or episodes to a published dataset of crops."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from anigen.data.imaging import images
from anigen.data.ingest.building import BuildResult
from anigen.data.ingest.funnel import StageNames
from anigen.data.ingest.resuming import resumable_build
from anigen.data.loading.opening import open_dataset
from anigen.data.loading.sheets import write_sheet
from anigen.data.metadata.catalog import Catalog
from anigen.data.sources import Entry, file_entry, stream_source
from anigen.data.store.ownership import SHEET
from anigen.data.store.records import DetectorRecipe, Recipe
from anigen.data.store.shards import Manifest
from anigen.pretrained.upscaler import Upscaler
from anigen.pretrained.weights import WeightsFile
from anigen.runtime.errors import UserError
from anigen.runtime.isolation import isolated
from anigen.runtime.settings import AnyPath, takes
from data_prep.clipping.footage import VIDEOS
from data_prep.cropping import episodes
from data_prep.cropping.builder import CropBuilder
from data_prep.cropping.detectors import finders
from data_prep.cropping.settings import BoxesSettings, CascadeSettings, Cropping, Preset
from data_prep.cropping.worker import Cropper
from data_prep.detection.annotations import Annotated, read_annotations

log = logging.getLogger(__name__)

_STAGES = StageNames(passed="detected", parts="boxes in those", sample="crop", place="box")


@takes(Cropping)
def crop(source: AnyPath, out: AnyPath, *, crop: str | Mapping[str, Any] = "portrait", **settings: Any) -> BuildResult:
    """Detect and crop faces, portraits, figures or hands from illustrations or episodes, into WebDataset shards.

    `crop` is a preset: portrait, face, figure, hand or manga. To change its settings, give a dict such as
    `{"name": "face", "margins": 0.2}`, or dotted keys. Calling it again continues, or follows changes in the source.
    """
    parsed = Cropping.with_preset({"source": source, "out": out, "crop": crop, **settings})
    with isolated() if parsed.uses_torch else contextlib.nullcontext():
        return _crop(parsed)


def _crop(settings: Cropping) -> BuildResult:
    upscaler = Upscaler(WeightsFile(settings.upscaler, "upscaler"), settings.device) if settings.upscaler else None
    suffix = settings.format or images.usual_format(settings.resolution)
    preset, detectors = _with_panels(settings), finders(settings.detector, settings.crop, settings.device)
    per_scene = 0 if isinstance(settings.detector, BoxesSettings) else settings.per_scene
    cropper = Cropper(preset, settings.resolution, suffix, detectors, upscaler, per_scene, settings.duplicates)
    source, out, recipe = settings.source, settings.out, _recipe(settings, cropper)
    with (
        _opened(source, out) as (entries, stored),
        resumable_build(source, out, settings.resolution, recipe, settings.overwrite) as build,
    ):
        annotated = _annotations(settings, cropper, entries)
        entries = [each for each in entries if each.name not in annotated.files] if annotated.files else entries
        with contextlib.closing(Catalog(entries, settings)) as catalog:
            CropBuilder(settings, cropper, build, annotated, stored).run(catalog, entries)
        staged = build.stage(settings.resolution, _STAGES)
        if settings.per_character and not build.ledger.knows_characters():
            log.warning("per_character= capped nothing: no picture's metadata names a character.")
        return replace(build.publish(*staged), sheet=write_sheet(open_dataset(str(out)), out / SHEET))


@contextlib.contextmanager
def _opened(source: Path, out: Path) -> Iterator[tuple[Iterable[Entry], dict[str, episodes.StoredVideo]]]:
    """The source's files. Those of a dataset of clips are its videos, which are also given by name."""
    if source.is_file() and source.name.lower().endswith((*VIDEOS, *images.SUFFIXES)):
        yield [file_entry(source)], {}
    elif (manifest := Manifest.read(source)) and manifest.maker == "clips":
        videos = episodes.stored_videos(open_dataset(str(source.absolute())))
        yield [video.entry(name) for name, video in videos.items()], videos
    else:
        with stream_source(source, skip=out) as entries:
            yield entries, {}


def _with_panels(settings: Cropping) -> Preset:
    """A dataset continues as it was made. Its manifest names `panels` only if that was on."""
    if settings.crop.panels is not None:
        return settings.crop
    old = None if settings.overwrite else Manifest.read(settings.out)
    return settings.crop.model_copy(update={"panels": not old or "panels" in old.settings.get("crop", {})})


def _recipe(settings: Cropping, cropper: Cropper) -> Recipe:
    given = settings.detector
    detector: DetectorRecipe = {
        "name": given.name,
        "classes": [] if isinstance(given, CascadeSettings) else list(given.classes),
        "threshold": given.threshold,
        "weights": [finder.identity for finder in cropper.finders],
    }
    own = settings.model_dump(mode="json", include={"format", "columns", "duplicates", "per_character"})
    own |= settings.model_dump(include={"per_scene"}, exclude_defaults=True)
    own["crop"] = cropper.preset.model_dump(mode="json", exclude=None if cropper.preset.panels else {"panels"})
    return cast(Recipe, own | settings.rules()) | {
        "detector": detector,
        "upscaler": cropper.upscaler.weights.identity() if cropper.upscaler else None,
        "tags": settings.tags.name if settings.tags else None,
    }


def _annotations(settings: Cropping, cropper: Cropper, entries: Iterable[Entry]) -> Annotated:
    if not isinstance(settings.detector, BoxesSettings):
        return Annotated({}, [], {}, set())
    annotated = read_annotations(list(entries), settings.detector.path, "detector.path")
    (finder,) = cropper.finders
    if not any(finder.kind_of(label) == finder.kind for label in annotated.labels):
        raise UserError(
            f"The boxes have no {finder.kind}, only {', '.join(annotated.labels[:12])}. "
            "Name the classes to crop with detector.classes=."
        )
    return annotated
