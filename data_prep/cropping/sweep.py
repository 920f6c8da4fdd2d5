"""One pass over a source. Decisions that depend on other pictures are made here, in the source's order."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Mapping

from tqdm import tqdm

from anigen.cluster import spread
from anigen.data import images, selection
from anigen.data.catalog import Catalog
from anigen.data.shards import Sample
from anigen.data.sources import Entry, file_entry
from anigen.data.tagging import Tagging
from anigen.data.tally import Tally, rule_of
from anigen.errors import UserError
from anigen.files import digest, printable
from anigen.workers import bundles, core_count
from data_prep.annotations import Annotation
from data_prep.cropping import filters, records
from data_prep.cropping.settings import Cropping
from data_prep.cropping.worker import Crop, Cropper, Picture
from data_prep.ledger import Ledger

_JOB_BYTES = 16 * 2**20
_JOB_FILES, _GPU_JOB_FILES = 4, 16
_GPU_WORKERS = 4  # each holds the models on the card, and decodes while the others detect
_WORTH_WORKERS, _WORTH_TORCH_WORKERS = 32, 256  # files; fewer are done before workers would repay their imports
_EARLY = 50  # inputs, after which a rule's share of them says something
_COMMIT_SECONDS = 1


class Sweep:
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
        on_torch = settings.detector.name == "yolo" or bool(settings.upscaler)
        on_gpu = on_torch and _is_gpu(settings.device)
        cores = min(core_count(), _GPU_WORKERS) if on_gpu else core_count()
        worth = cores > 1 and catalog.count >= (_WORTH_TORCH_WORKERS if on_torch else _WORTH_WORKERS)
        workers = cores * worth if settings.workers is None else settings.workers
        taggings = catalog.taggings(file_entry(settings.tags) if settings.tags else None, settings.columns.split(","))
        files = _GPU_JOB_FILES if on_gpu else _JOB_FILES
        jobs = bundles(self._new_pictures(taggings), files, _JOB_BYTES, lambda picture: len(picture.data))
        self._bar.reset(catalog.count)
        committed = time.monotonic()
        with self._bar:
            for job in spread(self._cropper, jobs, workers, settings.cluster):
                for picture in job:
                    self._record(picture)
                self._bar.update(len(job))
                self._warn(_EARLY)
                if time.monotonic() - committed >= _COMMIT_SECONDS:
                    ledger.commit()
                    committed = time.monotonic()
        self._warn(1)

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


def _is_gpu(device: str) -> bool:
    from anigen.training.hardware import pick_device

    return pick_device(device).type != "cpu"
