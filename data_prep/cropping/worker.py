"""Everything that needs a picture's pixels: decoding, detecting, cutting and filtering. It runs on every core."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import Image

from anigen.data.imaging import images
from anigen.data.imaging.signatures import Signature, signature
from anigen.data.ingest.following import Origin
from anigen.data.store.records import SampleRecord
from anigen.pretrained.boxes import KINDS, Box, Detection, Kind, within
from anigen.pretrained.upscaler import Upscaler
from anigen.runtime.workers import batched_by_weight
from data_prep.cropping import episodes, filters, framing, grades
from data_prep.cropping.detectors import ANNOTATIONS, Finder
from data_prep.cropping.grades import Grade
from data_prep.cropping.replacing import signed
from data_prep.cropping.settings import Preset
from data_prep.detection.annotations import Annotation

_BATCH_PIXELS = 64_000_000  # decoded at once
_BATCH_PICTURES = 16


@dataclass(frozen=True)
class Crop:
    box: Box
    reason: str | None = None
    image: bytes = b""
    record: SampleRecord = field(default_factory=SampleRecord)
    signature: Signature | None = None
    frame: int | None = None  # of a video

    @property
    def place(self) -> tuple[float, ...]:
        """In its file."""
        return self.box if self.frame is None else (*self.box, self.frame)


@dataclass
class Picture:
    """It goes to a worker with its `data` or `film`, and comes back with a `reason` or `crops`."""

    name: str
    stamp: str
    digest: str
    origin: Origin
    record: SampleRecord  # what each of its samples inherits
    data: bytes
    annotation: Annotation | None
    detections: dict[str, list[Detection]]  # by detector; those that are missing have yet to run
    reason: str | None = None
    crops: list[Crop] = field(default_factory=list)
    signatures: dict[int | None, Signature] = field(default_factory=dict)  # of the whole, by frame
    grade: Grade | None = None
    film: episodes.Video | episodes.StoredVideo | None = None
    looks: dict[int, tuple[float, episodes.Look]] = field(default_factory=dict)  # of a film's crops, with their detail
    done: bool = False  # its crops are taken over from the dataset, and it has no `data`


class View(NamedTuple):
    """A picture's pixels, or those of one frame of a film."""

    picture: Picture
    image: Image.Image
    frame: int | None

    def slot(self, finder: Finder) -> str:
        """Where its detections are kept."""
        return signed(finder.identity, self.frame)


@dataclass(frozen=True)
class Cropper:
    preset: Preset
    resolution: tuple[int, int]
    suffix: Literal["png", "jpg"]
    finders: Sequence[Finder]
    upscaler: Upscaler | None
    per_scene: int  # 0 takes the first frame of an animated picture
    repeats: bool  # are kept

    def __call__(self, pictures: list[Picture]) -> list[Picture]:
        waiting = [picture for picture in pictures if not picture.done]
        views = self._decoded(waiting)
        for batch in batched_by_weight(views, _BATCH_PICTURES, _BATCH_PIXELS, lambda view: math.prod(view.image.size)):
            for finder in self.finders:
                unseen = [view for view in batch if view.slot(finder) not in view.picture.detections]
                if unseen and finder.detector:
                    for view, found in zip(unseen, finder.detector([view.image for view in unseen]), strict=True):
                        view.picture.detections[view.slot(finder)] = within(view.image.size, found)
            for view in batch:
                self._cut(view)
        for picture in waiting:
            self._finish(picture)
        return pictures

    def _decoded(self, pictures: list[Picture]) -> Iterator[View]:
        for picture in pictures:
            try:
                if self.per_scene and images.animated_format(io.BytesIO(picture.data)):
                    picture.film = episodes.Video.in_memory(picture.name, picture.data)
                if picture.film:
                    yield from (View(picture, image, frame) for frame, image in picture.film.frames(self.per_scene))
                    continue
                image, _ = images.decode(picture.data)
                if picture.annotation:
                    picture.detections[ANNOTATIONS] = picture.annotation.detections(image.size)
                yield View(picture, image, None)
            except images.Unusable as error:
                picture.reason = str(error)

    def _cut(self, view: View) -> None:
        picture, image = view.picture, view.image
        accepted = [each for f in self.finders for each in f.accepted(picture.detections.get(view.slot(f), ()))]
        found = {kind: [detection.box for of, detection in accepted if of == kind] for kind in KINDS}
        scores = {detection.box: detection.score for kind, detection in accepted if kind == self.preset.kind}
        crops = [replace(self._crop(image, box, score, found), frame=view.frame) for box, score in scores.items()]
        if any(crop.image for crop in crops):
            picture.signatures[view.frame] = signature(image)
            largest = max(scores, key=lambda box: box.area)
            picture.grade = (
                grades.of_size(image.size) if picture.film else grades.of_picture(image, picture.data, largest)
            )
        for crop in crops:
            if picture.film and crop.image and not self.repeats:
                worth = filters.detail(image.crop(crop.box).resize(self.resolution))
                picture.looks[len(picture.crops)] = worth, episodes.look(image, crop.box)
            picture.crops.append(crop)

    def _finish(self, picture: Picture) -> None:
        """Of a film's repeats the sharpest stays. Nothing goes back that is not needed."""
        crops, best_first = picture.crops, sorted(picture.looks, key=lambda i: -picture.looks[i][0])
        for repeat, original in episodes.repeats([picture.looks[i][1] for i in best_first]).items():
            crop, reason = crops[best_first[repeat]], f"repeated: from frame {crops[best_first[original]].frame}"
            crops[best_first[repeat]] = Crop(crop.box, reason, frame=crop.frame)
        picture.data, picture.film, picture.looks = b"", None, {}
        if picture.reason or not crops:
            picture.reason, picture.crops = picture.reason or f"no {self.preset.kind} found", []

    def _crop(self, image: Image.Image, box: Box, score: float, found: dict[Kind, list[Box]]) -> Crop:
        preset, wanted = self.preset, box.with_margins(self.preset.margins)
        if preset.from_figure:
            if not (tops := [figure.y1 for figure in found["figure"] if box.share_inside(figure) > 0.5]):
                return Crop(box, "no figure")
            wanted = box._replace(y1=min(max(tops), box.y1))  # of overlapping figures, the one that starts nearest
        cut = framing.region(box, wanted, image, preset, self.resolution)
        if (scale := framing.magnification(cut, preset, self.resolution)) > preset.max_scale:
            return Crop(box, f"too small: it would be enlarged {scale:.1f} times")
        piece = image.crop(cut)
        if reason := filters.crowding(box, cut, found, preset) or filters.quality(piece, preset, self.resolution):
            return Crop(box, reason)

        sample, place = framing.render(piece, preset, self.resolution, self.upscaler)
        zoom = place.width / cut.width, place.height / cut.height
        shift = place.x1 - cut.x1 * zoom[0], place.y1 - cut.y1 * zoom[1]
        record: SampleRecord = {"original_size": image.size, "box": box, "crop": cut, "score": score}
        record["faces"], record["hands"] = (
            [part.mapped(zoom, shift).rounded() for each in boxes if (part := each.clipped(cut)).area]
            for boxes in (found["face"], found["hand"])
        )
        enlarger = Path(self.upscaler.weights.file).name if self.upscaler else "lanczos"
        record["upscaler"] = enlarger if scale > 1 else None
        return Crop(box, None, images.encode(sample, self.suffix), record, signature(piece))
