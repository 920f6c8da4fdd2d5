"""From a source to a published dataset: starting, continuing or adding to it."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any

from anigen.data import images, index, shards
from anigen.data.catalog import Catalog
from anigen.data.opening import open_dataset
from anigen.data.shards import Manifest
from anigen.data.sources import Entry, stream_source
from anigen.errors import UserError
from anigen.files import digest, locked, write_csv
from anigen.vision.upscaler import Upscaler
from anigen.vision.weights import Weights
from data_prep import report
from data_prep.annotations import Annotation, read_annotations
from data_prep.cropping import records
from data_prep.cropping.detectors import finders
from data_prep.cropping.ledger import LEDGER, Ledger
from data_prep.cropping.settings import Cropping
from data_prep.cropping.sweep import Sweep
from data_prep.cropping.worker import Cropper

log = logging.getLogger(__name__)


def crop(settings: Cropping) -> None:
    out = settings.out
    if out.resolve() == settings.source.resolve() or out.is_file():
        raise UserError(f"out={out} must be a folder apart from the source.")
    upscaler = Upscaler(Weights(settings.upscaler, "upscaler"), settings.device) if settings.upscaler else None
    suffix = settings.format or images.usual_format(settings.resolution)
    cropper = Cropper(
        settings.crop, settings.resolution, suffix, finders(settings.detector, settings.crop, settings.device), upscaler
    )
    recipe = _recipe(settings, cropper)
    with stream_source(settings.source, skip=out) as entries, locked(out):
        shards.recover(out)
        old = None if settings.overwrite else _continued(settings, recipe)
        job = digest([settings.resolution, recipe, old and old.contents])
        try:
            with (
                contextlib.closing(Catalog(entries, settings)) as catalog,
                contextlib.closing(Ledger(out, job, len(old.shards) if old else 0)) as ledger,
            ):
                Sweep(settings, cropper, ledger, _annotations(settings, entries)).run(catalog)
                manifest = _stage(settings, ledger, old, recipe)
        except sqlite3.DatabaseError as error:
            raise UserError(f"Cannot use {out}'s {LEDGER}: {error}. If it is damaged, add overwrite=true.") from None
        shards.publish(out, manifest)
        added = manifest.samples - (old.samples if old else 0)
        log.info(f"{report.funnel_text(report.read_funnel(out))}\nAdded {added:,} samples to {out}.")
        sheet = report.write_sheet(open_dataset(str(out)), out / report.SHEET)
        log.info(f"Look at {sheet}, and at {out / shards.REJECTED} for the rest.")
        if added and shards.TAGGER in manifest.settings:
            log.info("The new samples lack the tagger's tags. Run `tag` again.")


def _recipe(settings: Cropping, cropper: Cropper) -> dict[str, Any]:
    """What decides the samples. It names models by their contents, and no path."""
    detector = settings.detector.model_dump(mode="json", include={"name", "threshold", "classes"})
    return {
        **settings.model_dump(mode="json", include={"crop", "format", "columns", "duplicates", "per_character"}),
        **settings.rules(),
        "detector": detector | {"weights": [finder.identity for finder in cropper.finders]},
        "upscaler": cropper.upscaler and cropper.upscaler.weights.identity(),
        "tags": settings.tags and settings.tags.name,
    }


def _continued(settings: Cropping, recipe: Mapping[str, Any]) -> Manifest | None:
    out, old = settings.out, Manifest.read(settings.out)
    reports = {shards.REJECTED, records.DETECTIONS} if (out / shards.STAGING / LEDGER).exists() else set()
    shards.check_free(out, old, settings.resolution, recipe, reports)
    if old:
        old.check_whole(out)
        if not (out / LEDGER).exists():
            raise UserError(f"{out} has lost its {LEDGER}, so it cannot be added to. Add overwrite=true.")
    return old


def _annotations(settings: Cropping, entries: Iterable[Entry]) -> dict[str, Annotation]:
    if settings.detector.name != "boxes":
        return {}
    annotated = read_annotations(list(entries), settings.detector.path, "detector.path")
    (finder,) = finders(settings.detector, settings.crop, settings.device)
    if not any(finder.kind_of(label) == finder.kind for label in annotated.labels):
        raise UserError(
            f"The boxes have no {finder.kind}, only {', '.join(annotated.labels[:12])}. "
            "Name the classes to crop with detector.classes=."
        )
    return annotated.by_picture


def _stage(settings: Cropping, ledger: Ledger, old: Manifest | None, recipe: dict[str, Any]) -> Manifest:
    """Everything but the manifest, whose arrival publishes the rest."""
    out, staging = settings.out, settings.out / shards.STAGING
    ledger.flush()
    ledger.compact()
    new, funnel = ledger.new_shards(), report.funnel(*map(ledger.reasons, ("skipped", "files", "crops")))
    # With nothing to publish, the reasons are still shown, unless another dataset's are there.
    folder = staging if old or new or Manifest.read(out) else out
    write_csv(folder / shards.REJECTED, ledger.rejected_rows(), header=("source", "reason"))
    records.write_detections(folder, ledger)
    if not old and not new:
        raise UserError(f"No crop is left; see {folder / shards.REJECTED}.\n{report.funnel_text(funnel)}")
    if settings.per_character and not ledger.knows_characters():
        log.warning("per_character= capped nothing: no picture's metadata names a character.")
    report.write_funnel(staging, funnel)
    kept = old.shards if old else []
    if new:
        index.build([*(out / shard.name for shard in kept), *(staging / shard.name for shard, _ in new)], staging)
    contents = old.contents if old else ""
    for _, part in new:
        contents = digest([contents, part])
    return Manifest(
        resolution=settings.resolution,
        settings=old.settings if old else recipe,
        origin="",
        contents=contents,
        shards=[*kept, *(shard for shard, _ in new)],
    )
