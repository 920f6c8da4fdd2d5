"""Boxes that people or other tools drew, joined to a source's pictures."""

import logging
import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from anigen.data.imaging.images import SUFFIXES, Unusable
from anigen.data.metadata.tagging import Names
from anigen.data.sources import Entry, open_files
from anigen.pretrained.boxes import Detection, labels_for, within
from anigen.runtime.errors import UserError
from data_prep.detection.formats import FAULTS, FORMATS, IN_FRACTIONS, Format, Page, explained, stem
from data_prep.detection.yolo_layout import YoloLayout

log = logging.getLogger(__name__)

_NAMED_FAULTS = 10
_UPLOADED = re.compile(r"[0-9a-f]{8}-(.+)")  # Label Studio puts this before the name of an uploaded file


@dataclass
class Annotation:
    boxes: list[Detection] = field(default_factory=list)
    frame: tuple[float, float] | None = None  # the size in whose pixels they are given; None is the picture's own
    split: str = ""  # where the file says: train or val
    faulty: bool = field(default=False, repr=False)  # it has lost a bad box. A detector's report hashes the repr.

    def detections(self, size: tuple[int, int]) -> list[Detection]:
        """In the pixels of the upright picture, which may since have been resized."""
        width, height = self.frame or size
        zoom = size[0] / width, size[1] / height
        if self.frame != IN_FRACTIONS and not math.isclose(*zoom, rel_tol=0.02):
            raise Unusable(
                f"boxes do not fit: they are for {width:g}x{height:g}, and upright the picture is {size[0]}x{size[1]}"
            )
        return within(size, [each._replace(box=each.box.mapped(zoom)) for each in self.boxes])


@dataclass(frozen=True)
class Annotated:
    by_picture: dict[str, Annotation]
    labels: list[str]
    faults: dict[str, str]  # what is wrong with each bad box, by its file and row
    files: set[str]  # of the source, that have boxes and must not be read for tags


def is_picture(entry: Entry) -> bool:
    return entry.name.lower().endswith(SUFFIXES) and not entry.hidden


def read_annotations(entries: Sequence[Entry], path: Path | None, setting: str) -> Annotated:
    """From `path`, else from among the source's own files. Of several formats, only the first found is read."""
    names, unread = Names([entry.name for entry in entries if is_picture(entry)]), dict[str, str]()
    with open_files(path) as named:
        files = [entry for entry in (named if path else entries) if not entry.hidden]
        layout = YoloLayout([*files, *entries] if path else files)
        for title, form in FORMATS.items():
            pages = [(file.name, page) for file in files for page in _pages(file, form, layout, names)]
            faults = {f"{file}, {row}".rstrip(", "): fault for file, page in pages for row, fault in page.faults}
            if any(page.boxes for _, page in pages):
                log.info(f"Boxes from {title}, such as {next(file for file, page in pages if page.boxes)}.")
                _warn_of(faults)
                return Annotated(*_joined(pages, names), faults, {file for file, _ in pages if form.untagged})
            unread |= faults
    for place, fault in unread.items():
        raise UserError(f"Cannot read the boxes in {place}: {fault}.")
    raise UserError(
        f"Found no boxes in {path or 'the source'}. With {setting}=, name annotations in one of these formats: "
        f"{', '.join(FORMATS)}. A CSV needs the columns file, x1, y1, x2, y2."
    )


def _pages(file: Entry, form: Format, layout: YoloLayout, names: Names) -> list[Page]:
    """A broken file of one picture costs that picture. Going on without any other would lose many pictures' boxes."""
    try:
        return list(form.read(file, layout)) if file.name.lower().endswith(form.suffixes) else []
    except FAULTS as error:
        if not names.candidates(stem(file), posixpath.dirname(file.name)):
            raise UserError(f"Cannot read the boxes in {file.name}: {explained(error)}.") from None
        return [Page([stem(file)], faults=[("", explained(error))])]


def _warn_of(faults: dict[str, str]) -> None:
    for place, fault in list(faults.items())[:_NAMED_FAULTS]:
        log.warning(f"Leaving out a bad box in {place}: {fault}.")
    if len(faults) > _NAMED_FAULTS:
        log.warning(f"Leaving out {len(faults) - _NAMED_FAULTS:,} more bad boxes.")


def _joined(pages: list[tuple[str, Page]], names: Names) -> tuple[dict[str, Annotation], list[str]]:
    written = sorted({each.label for _, page in pages for each in page.boxes})
    labels = dict(zip(written, labels_for(written), strict=True))
    joined: dict[str, Annotation] = {}
    unmatched = []
    for file, page in pages:
        split = split_of(f"{page.split}/") or split_of(file)
        found = (_pictures(name, file, split, names) for name in _spellings(page.names))
        if not (picture := next((each[0] for each in found if len(each) == 1), None)):
            unmatched += [f"{name} in {file}" for name in page.names[:1] if page.boxes]
            continue
        whole = joined.setdefault(picture, Annotation([], page.frame, split))
        whole.frame, whole.faulty = whole.frame if whole.boxes else page.frame, whole.faulty or bool(page.faults)
        whole.boxes += [each._replace(label=labels[each.label]) for each in page.boxes]
    if not any(annotation.boxes for annotation in joined.values()):
        raise UserError(f"The boxes name no picture in the source; the first is {unmatched[0]}.")
    if unmatched:
        log.warning(f"{len(unmatched):,} annotations name no one picture in the source, such as {unmatched[0]}.")
    return joined, list(labels.values())


def _spellings(names: Sequence[str]) -> Iterator[str]:
    """The folders of an address or of an upload say nothing of where the picture lies here."""
    for name in map(str, names):
        yield name
        uploaded = _UPLOADED.fullmatch(base := posixpath.basename(name.replace("\\", "/")))
        if uploaded or "://" in name or name.startswith("/data/upload/"):
            yield from (base, *(uploaded.groups() if uploaded else ()))


def _pictures(name: str, file: str, split: str, names: Names) -> list[str]:
    folder = posixpath.dirname(file)
    beside = re.sub(r"(?i)(^|/)(labels|annotations)(?=/|$)", r"\1images", folder)
    places = dict.fromkeys([beside, folder, posixpath.join("images", split), split])
    found = next(filter(None, (names.at(posixpath.join(place, name)) for place in places)), None)
    return found or names.meant_by(name, folder)


def split_of(path: str) -> str:
    """val or train, where a folder's name says so, or the name of a file such as instances_val2017.json."""
    folder, name = posixpath.split(path.lower())
    words = re.findall("[a-z]+", folder + " " + (name if name.endswith((".json", ".csv")) else ""))
    return "val" if {"val", "valid", "validation", "test"} & set(words) else "train" if "train" in words else ""
