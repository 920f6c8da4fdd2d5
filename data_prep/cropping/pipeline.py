"""One resumable pass from a source to a dataset. Decisions that depend on other pictures are made here, in order."""

import contextlib
import hashlib
import logging
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tqdm import tqdm

from anigen.data import images, index, selection, shards
from anigen.data.catalog import Catalog
from anigen.data.opening import open_dataset
from anigen.data.shards import Manifest, Sample
from anigen.data.sources import Entry, file_entry, stream_source
from anigen.data.tagging import Tagging
from anigen.data.tally import Tally, rule_of
from anigen.errors import UserError
from anigen.files import digest, locked, printable, write_csv
from anigen.vision.upscaler import Upscaler
from anigen.vision.weights import Weights
from anigen.workers import core_count, ordered_map
from data_prep import report
from data_prep.annotations import Annotation, read_annotations
from data_prep.cropping import filters, records
from data_prep.cropping.detectors import finders
from data_prep.cropping.ledger import LEDGER, Ledger
from data_prep.cropping.settings import Cropping
from data_prep.cropping.worker import Crop, Cropper, Picture

log = logging.getLogger(__name__)

_JOB_BYTES = 16 * 2**20
_JOB_FILES, _GPU_JOB_FILES = 4, 16
_GPU_WORKERS = 4  # each holds the models on the card, and decodes while the others detect
_WORTH_WORKERS = 16  # files
_EARLY = 50  # inputs, after which a rule's share of them says something
_COMMIT_SECONDS = 1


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
                _Pass(settings, cropper, ledger, _annotations(settings, entries)).run(catalog)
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


class _Pass:
    def __init__(
        self, settings: Cropping, cropper: Cropper, ledger: Ledger, annotations: Mapping[str, Annotation]
    ) -> None:
        self._settings, self._cropper, self._ledger, self._annotations = settings, cropper, ledger, annotations
        unseen = {f"no {settings.crop.kind} found": "a lower detector.threshold=, or another detector"}
        self._files, self._pictures = Tally("files", selection.OVERRIDES), Tally("pictures", unseen)
        self._crops = Tally("detections", filters.OVERRIDES)
        self._bar = tqdm(desc="Cropping", leave=False, unit=" files", disable=None)

    def run(self, catalog: Catalog) -> None:
        settings, ledger = self._settings, self._ledger
        records.recall_detections(settings.source, settings.out, ledger)
        on_gpu = self._on_gpu()
        cores = min(core_count(), _GPU_WORKERS) if on_gpu else core_count()
        usual = cores if cores > 1 and catalog.count >= _WORTH_WORKERS else 0
        taggings = catalog.taggings(file_entry(settings.tags) if settings.tags else None, settings.columns.split(","))
        jobs = _jobs(self._new_pictures(taggings), _GPU_JOB_FILES if on_gpu else _JOB_FILES)
        self._bar.reset(catalog.count)
        committed = time.monotonic()
        with self._bar:
            for job in ordered_map(self._cropper, jobs, usual if settings.workers is None else settings.workers):
                for picture in job:
                    self._record(picture)
                self._bar.update(len(job))
                self._warn(_EARLY)
                if time.monotonic() - committed >= _COMMIT_SECONDS:
                    ledger.commit()
                    committed = time.monotonic()
        self._warn(1)

    def _on_gpu(self) -> bool:
        if self._settings.detector.name != "yolo" and not self._settings.upscaler:
            return False
        from anigen.training.hardware import pick_device

        return pick_device(self._settings.device).type != "cpu"

    def _warn(self, at_least: int) -> None:
        for tally in (self._files, self._pictures, self._crops):
            tally.warn(at_least)

    def _new_pictures(self, taggings: Iterable[Tagging]) -> Iterator[Picture]:
        for tagging in taggings:
            for name, reason in tagging.rejected.items():
                self._skip(printable(name), reason)
            self._files.add(None, len(tagging.pictures))
            self._files.warn(_EARLY)
            for entry in tagging.pictures:
                if picture := self._picture(entry, tagging):
                    yield picture
                else:
                    self._bar.update()

    def _skip(self, name: str, reason: str) -> None:
        unselected = rule_of(reason) in selection.OVERRIDES
        if unselected and self._ledger.has_samples(name):
            raise UserError(
                f"{self._settings.out} holds crops of {name}, which is no longer selected ({reason}). "
                "Add overwrite=true to make it again without such pictures; no detector will run twice."
            )
        self._ledger.skip(name, reason)
        if unselected:
            self._files.add(reason)
            self._bar.update()

    def _picture(self, entry: Entry, tagging: Tagging) -> Picture | None:
        """None if it is done. A file that was only touched or copied goes through again, and adds nothing."""
        name, annotation = printable(entry.name), self._annotations.get(entry.name)
        stamp = digest([entry.size, entry.stamp, annotation])
        if self._ledger.stamp(name) == stamp:
            return None
        try:
            data = entry.read()
        except images.Unusable as error:
            self._skip(name, str(error))
            return None
        content = hashlib.sha256(data).hexdigest()[:24]
        record = {"source": name, "tags": tagging.tags[entry.name], **tagging.facts.get(entry.name, {})}
        known = self._ledger.detections(content) if self._settings.detector.name != "boxes" else {}
        return Picture(name, stamp, content, record, data, annotation, known)

    def _record(self, picture: Picture) -> None:
        ledger, name = self._ledger, picture.name
        ledger.add_file(name, picture.stamp, picture.digest, picture.reason)
        ledger.add_detections(picture.digest, picture.detections)
        self._pictures.add(picture.reason)
        copied, kept = self._copied(picture), False
        for crop in picture.crops:
            if ledger.has_sample(key := digest([name, picture.digest, crop.box])):
                continue
            reason = crop.reason or copied or self._objection(picture, crop)
            ledger.add_crop(key, name, crop.box, reason)
            self._crops.add(reason)
            if not reason and crop.signature:
                kept = True
                ledger.add_signature(name, crop.signature, whole=False)
                ledger.add_sample(Sample(key, self._cropper.suffix, crop.image, picture.record | crop.record))
        if kept and picture.signature:
            ledger.add_signature(name, picture.signature, whole=True)

    def _copied(self, picture: Picture) -> str | None:
        """Whole pictures are compared first, since a detector boxes a resized or mirrored copy a little differently."""
        if self._settings.duplicates or not picture.signature:
            return None
        if not (original := self._ledger.original(picture.signature, whole=True, besides=picture.name)):
            return None
        return f"{'exact' if self._ledger.content(original) == picture.digest else 'near'} duplicate: of {original}"

    def _objection(self, picture: Picture, crop: Crop) -> str | None:
        assert crop.signature
        if not self._settings.duplicates and (original := self._ledger.original(crop.signature, whole=False)):
            return f"near duplicate: of a crop of {original}"
        cap = self._settings.per_character
        full = [each for each in picture.record.get("characters", ()) if cap and self._ledger.crops_of(each) >= cap]
        return f"character cap: {full[0]}" if full else None


def _jobs(pictures: Iterable[Picture], files: int) -> Iterator[list[Picture]]:
    job: list[Picture] = []
    for picture in pictures:
        job.append(picture)
        if len(job) == files or sum(len(each.data) for each in job) >= _JOB_BYTES:
            yield job
            job = []
    if job:
        yield job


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
