"""One pass over a source. Decisions that depend on other pictures are made here, in the source's order."""

import contextlib
import functools
import hashlib
import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import cast

from anigen.data import metadata
from anigen.data.imaging import images
from anigen.data.imaging.signatures import from_thumbnail
from anigen.data.ingest.following import History, Origin, SourceFile
from anigen.data.ingest.rejections import RejectionCounter, rule_of
from anigen.data.ingest.resuming import ResumableBuild
from anigen.data.metadata import selection
from anigen.data.metadata.catalog import Catalog
from anigen.data.metadata.tagging import Tagging
from anigen.data.sources import READ_ERRORS, Entry, file_entry
from anigen.data.store.ownership import DETECTIONS
from anigen.data.store.records import SampleRecord, own_tags, with_model_tags
from anigen.data.store.shards import Sample
from anigen.pretrained.boxes import Box, Detection
from anigen.runtime import console
from anigen.runtime.cluster import spread
from anigen.runtime.files import digest, printable
from anigen.runtime.progress import progress_bar
from anigen.runtime.settings import counted
from anigen.runtime.workers import batched_by_weight, core_count
from data_prep.cropping import episodes, filters
from data_prep.cropping.copies import Copies
from data_prep.cropping.detections import DetectionCache
from data_prep.cropping.detectors import ANNOTATIONS
from data_prep.cropping.replacing import CropLedger, signed
from data_prep.cropping.settings import Cropping
from data_prep.cropping.worker import Crop, Cropper, Picture
from data_prep.detection.annotations import Annotated, Annotation

log = logging.getLogger(__name__)

_JOB_BYTES = 16 * 2**20
_JOB_FILES, _GPU_JOB_FILES = 4, 16
_GPU_WORKERS = 4  # each holds the models on the card, and decodes while the others detect
_WORTH_WORKERS, _WORTH_TORCH_WORKERS = 32, 256  # files; fewer are done before workers would repay their imports
_WARN_AFTER = 50  # inputs, before which a rule's share of them may be chance
_COMMIT_SECONDS = 1
# The fields of a record that describe the crop. It inherits the others from its file.
_OF_THE_CROP = "original_size", "box", "crop", "score", "faces", "hands", "upscaler", "frame"
_BY_OTHERS = "exact duplicate", "near duplicate", "character cap"  # rules whose verdict depends on other pictures


class CropBuilder:
    def __init__(
        self,
        settings: Cropping,
        cropper: Cropper,
        build: ResumableBuild,
        annotated: Annotated,
        stored: Mapping[str, episodes.StoredVideo],
    ) -> None:
        self._settings, self._cropper, self._build, self._stored = settings, cropper, build, stored
        self._annotations, self._bad_boxes = annotated.by_picture, annotated.faults
        self._ledger = build.ledger = build.resources.enter_context(contextlib.closing(CropLedger(build.out)))
        self._ledger.create()
        self._history, self._surveyed = build.history, False
        self._copies = Copies(self._ledger, build.history, settings)
        self._detections = DetectionCache(build.ledger.database)
        unseen = {f"no {settings.crop.kind} found": "a lower detector.threshold=, or another detector"}
        self._files, self._pictures = (
            RejectionCounter("files", selection.OVERRIDES),
            RejectionCounter("pictures", unseen),
        )
        self._crops = RejectionCounter("detections", filters.OVERRIDES)
        self._bar = progress_bar("Cropping", 0, " files")

    def run(self, catalog: Catalog, entries: Iterable[Entry]) -> None:
        settings, ledger = self._settings, self._ledger
        table = file_entry(settings.tags) if settings.tags else None
        taggings = functools.partial(catalog.taggings, table, settings.columns.split(","))
        self._build.begin(lambda: self._survey(taggings()))
        for place, fault in self._bad_boxes.items():
            ledger.skip(printable(place), f"bad box: {fault}")
        self._detections.load_tables(settings.source, settings.out)
        if self._history.is_read:
            self._detections.load_ledger(settings.out)
        on_torch = settings.uses_torch
        on_gpu = on_torch and _is_gpu(settings.device)
        cores = min(core_count(), _GPU_WORKERS) if on_gpu else core_count()
        worth = catalog.count >= (_WORTH_TORCH_WORKERS if on_torch else _WORTH_WORKERS)
        worth = cores > 1 and (worth or sum(episodes.is_video(entry.name) for entry in entries) > 1)
        workers = cores * worth if settings.workers is None else settings.workers
        files = _GPU_JOB_FILES if on_gpu else _JOB_FILES
        pictures = self._new_pictures(_quietly(taggings()) if self._surveyed else taggings())
        jobs = batched_by_weight(pictures, files, _JOB_BYTES, lambda each: _JOB_BYTES if each.film else len(each.data))
        self._bar.reset(catalog.count)
        committed = time.monotonic()
        with self._bar, contextlib.closing(spread(self._cropper, jobs, workers, settings.cluster)) as results:
            for job in results:
                for picture in job:
                    self._record(picture)
                self._bar.update(len(job))
                self._warn(_WARN_AFTER)
                if time.monotonic() - committed >= _COMMIT_SECONDS:
                    ledger.commit()
                    committed = time.monotonic()
        self._warn(1)
        ledger.flush()
        if replaced := ledger.drop_replaced(self._build):
            log.info(f"Better copies took the place of {counted(replaced, 'crop')}.")
        self._build.write_report(DETECTIONS, self._detections.table())

    def _warn(self, at_least: int) -> None:
        for counter in (self._files, self._pictures, self._crops):
            counter.warn(at_least)

    def _survey(self, taggings: Iterable[Tagging]) -> Iterator[SourceFile | str]:
        self._surveyed = True
        for tagging in map(self._without_unwanted_films, taggings):
            yield from map(printable, tagging.rejected)
            yield from (self._source_file(entry, tagging) for entry in tagging.pictures)

    def _without_unwanted_films(self, tagging: Tagging) -> Tagging:
        if not self._cropper.per_scene:
            why = "detector=boxes has no boxes for it" if self._settings.per_scene else "per_scene=0"
            tagging.rejected |= {entry.name: f"a video: {why}" for entry in tagging.pictures if self._is_film(entry)}
            tagging.pictures = [entry for entry in tagging.pictures if entry.name not in tagging.rejected]
        return tagging

    def _source_file(self, entry: Entry, tagging: Tagging) -> SourceFile:
        annotation, inherited = self._annotations.get(entry.name), _inherited(entry, tagging)
        return SourceFile(
            printable(entry.name),
            digest([entry.size, entry.stamp]),
            lambda: _hash_film(entry) if self._is_film(entry) else _hash(entry.read()),
            digest(annotation.boxes and [annotation.boxes, annotation.frame]) if annotation else "",
            digest(inherited),
            functools.partial(self._agrees, entry, inherited),
        )

    def _is_film(self, entry: Entry) -> bool:
        return entry.name in self._stored or episodes.is_video(entry.name)

    def _film(self, entry: Entry) -> episodes.Video | episodes.StoredVideo:
        """In a form that can be sent to a worker."""
        if stored := self._stored.get(entry.name):
            return stored
        source = self._settings.source.absolute()
        if (path := source if episodes.is_video(source.name) and source.is_file() else source / entry.name).is_file():
            return episodes.Video(file_entry(path))
        return episodes.Video.in_memory(entry.name, entry.read())

    def _agrees(self, entry: Entry, inherited: SampleRecord, history: History) -> bool:
        """For a ledger without origins: whether the file's samples have the boxes and tags that it now gives."""
        name = printable(entry.name)
        content, parts = history.file(name)[0], history.parts(name)
        if any(part.key != digest([name, content, part.place]) for part in parts):
            return False
        if self._settings.detector.name == "boxes":
            try:
                annotation = self._annotations.get(entry.name, Annotation())
                found = annotation.detections(images.decode(entry.read(), at_least=1)[1])
            except images.Unusable:
                return not parts
            (finder,) = self._cropper.finders
            wanted = {each.box for kind, each in finder.accepted(found) if kind == finder.kind}
            stored = [
                Detection(label, Box(*box), score) for label, *box, score in history.detections(content, ANNOTATIONS)
            ]
            if found != stored or wanted != {part.place for part in parts}:
                return False
        records = [history.samples.record(part.key) or SampleRecord() for part in parts if not part.reason]
        return all(digest(_of_the_file(record)) == digest({"source": name, **inherited}) for record in records)

    def _new_pictures(self, taggings: Iterable[Tagging]) -> Iterator[Picture]:
        for tagging in map(self._without_unwanted_films, taggings):
            for name, reason in tagging.rejected.items():
                self._skip(printable(name), reason)
            self._files.add(None, len(tagging.pictures))
            self._files.warn(_WARN_AFTER)
            for entry in tagging.pictures:
                if picture := self._picture(entry, tagging):
                    yield picture
                else:
                    self._bar.update()

    def _skip(self, name: str, reason: str) -> None:
        self._ledger.skip(name, reason)
        if rule_of(reason) in selection.OVERRIDES:
            self._files.add(reason)
            self._bar.update()

    def _picture(self, entry: Entry, tagging: Tagging) -> Picture | None:
        """The job for a file. None if it is already done, or cannot be read."""
        name = printable(entry.name)
        if self._ledger.stamp(name) is not None:
            return None
        source = stored.source if (stored := self._stored.get(entry.name)) else name
        record, now = SampleRecord(source=source) | _inherited(entry, tagging), self._history.now(name)
        if self._build.reuses and now and (picture := self._reused(name, record, *now)):
            return picture
        seen = self._source_file(entry, tagging)
        try:
            film = self._film(entry) if self._is_film(entry) else None
            data = b"" if film else entry.read()
            content = _hash(data) if not film else (now and now[0].content) or seen.content()
        except images.Unusable as error:
            self._skip(name, str(error))
            return None
        known = self._detections.get(content) if self._settings.detector.name != "boxes" else {}
        origin = Origin(self._history.source, content, seen.boxes, seen.record)
        annotation = self._annotations.get(entry.name)
        return Picture(name, seen.stamp, content, origin, record, data, annotation, known, film=film)

    def _reused(self, name: str, record: SampleRecord, origin: Origin, stamp: str) -> Picture | None:
        """The crops that the dataset has of these pixels and boxes, to be compared again with the other pictures."""
        if not (before := self._history.alike(name, origin)):
            return None
        (content, reason), parts = self._history.file(before), self._history.parts(before)
        signatures = self._history.signatures(before)
        of_crops = [from_thumbnail(thumbnail) for _, thumbnail, whole in signatures if not whole]
        wholes = {view: from_thumbnail(thumbnail) for view, thumbnail, whole in signatures if whole}
        kept = sum(not part.reason for part in parts)
        if any(rule_of(part.reason or "") in _BY_OTHERS for part in parts) or len(of_crops) != kept:
            return None  # the pixels of such a crop were not kept
        picture = Picture(name, stamp, content, origin, record, b"", None, {}, reason, done=True)
        for part in parts:
            crop = Crop(Box(*part.place[:4]), part.reason, frame=next(iter(part.place[4:]), None))
            if not part.reason:
                sample = self._build.stored_sample(part.key)
                crop = replace(crop, image=sample.image, record=_of_the_crop(sample.record), signature=of_crops.pop(0))
                picture.signatures[crop.frame] = wholes[signed(before, crop.frame)]
            picture.crops.append(crop)
        return picture

    def _record(self, picture: Picture) -> None:
        ledger, name = self._ledger, picture.name
        ledger.add_file(name, picture.stamp, picture.digest, picture.reason, picture.origin)
        if self._settings.detector.name == "boxes" and not picture.done and not picture.annotation:
            self._detections.drop(picture.digest, ANNOTATIONS)
        self._detections.put(picture.digest, picture.detections)
        self._pictures.add(picture.reason)
        if picture.grade:
            ledger.add_grade(picture.digest, picture.grade)
        for frame, crops in itertools.groupby(picture.crops, lambda crop: crop.frame):
            kept = [self._add(picture, *verdict) for verdict in self._copies.judge(picture, frame, list(crops))]
            if any(kept):
                ledger.add_signature(signed(name, frame), picture.signatures[frame], whole=True)

    def _add(self, picture: Picture, crop: Crop, reason: str | None, inherited: str | None) -> bool:
        """A crop keeps its key wherever its file moves, and so does whatever names it by key, such as pruning."""
        ledger, history, name, copies = self._ledger, self._history, picture.name, self._settings.duplicates
        old = None if reason else history.key(name, picture.digest, crop.place, ledger.has_key, copies) or inherited
        key = old or history.free_key(digest([name, picture.digest, crop.place]), name, ledger.has_key)
        ledger.add_crop(key, name, crop.place, reason)
        self._crops.add(reason)
        if reason or not crop.signature:
            return False
        ledger.add_signature(signed(name, crop.frame), crop.signature, whole=False)
        own = crop.record if crop.frame is None else crop.record | {"frame": crop.frame}
        model_tags = history.samples.model_tags(key) if old and not self._build.overwrite else None
        record = with_model_tags(picture.record | own, model_tags)
        ledger.add_sample(Sample(key, self._cropper.suffix, crop.image, record))
        return True


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _hash_film(entry: Entry) -> str:
    try:
        with entry.open() as file:
            return str(hashlib.file_digest(file, "sha256").hexdigest()[:24])  # type: ignore[call-overload]
    except READ_ERRORS as error:
        raise images.Unusable(f"unreadable: {error}") from None


def _inherited(entry: Entry, tagging: Tagging) -> SampleRecord:
    return cast(SampleRecord, {"tags": tagging.tags[entry.name], **tagging.facts.get(entry.name, {})})


def _of_the_file(record: SampleRecord) -> dict[str, object]:
    """What a sample inherited from its file."""
    fields = {name: value for name, value in record.items() if name not in (*_OF_THE_CROP, "model_tags")}
    return fields | {"tags": own_tags(record)}


def _of_the_crop(record: SampleRecord) -> SampleRecord:
    return cast(SampleRecord, {name: value for name, value in record.items() if name in _OF_THE_CROP})


def _quietly(taggings: Iterator[Tagging]) -> Iterator[Tagging]:
    """For the second pass over the metadata, whose messages the first has logged."""
    while True:
        with console.level(logging.getLogger(metadata.__name__), logging.ERROR):
            tagging = next(taggings, None)
        if tagging is None:
            return
        yield tagging


def _is_gpu(device: str) -> bool:
    from anigen.runtime.devices import pick_device

    return pick_device(device).type != "cpu"
