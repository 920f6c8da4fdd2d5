"""Pictures and boxes, laid out for ultralytics to train on."""

import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import yaml

from anigen.data import images
from anigen.data.sources import Entry
from anigen.errors import UserError
from anigen.files import digest, write_text
from data_prep.annotations import Annotated, Annotation, split_of

log = logging.getLogger(__name__)

_HELD_OUT = 5  # one picture in this many, where the source names no validation set


def stage(
    pictures: Sequence[Entry], annotated: Annotated, classes: list[str], folder: Path, size: int
) -> dict[str, int]:
    """Copies in YOLO's layout: upright, opaque and no larger than needed. ultralytics would rewrite originals."""
    shutil.rmtree(folder, ignore_errors=True)
    counts: Counter[str] = Counter()
    annotations = [annotated.by_picture.get(entry.name, Annotation()) for entry in pictures]
    for number, (entry, annotation, split) in enumerate(
        zip(pictures, annotations, _splits(pictures, annotations), strict=True)
    ):
        try:
            image, whole = images.read_within(entry.read(), 2 * size)
            detections = annotation.detections(whole)
        except images.Unusable as error:
            log.warning(f"Leaving out {entry.name}: {error}.")
            continue
        boxes = [
            (annotated.labels.index(each.label), each.box.mapped((1 / whole[0], 1 / whole[1]))) for each in detections
        ]
        lines = [
            f"{i} {(b.x1 + b.x2) / 2:.6f} {(b.y1 + b.y2) / 2:.6f} {b.width:.6f} {b.height:.6f}\n" for i, b in boxes
        ]
        for kind, suffix, data in (
            ("images", "jpg", images.encode(image, "jpg")),
            ("labels", "txt", "".join(lines).encode()),
        ):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
            (folder / kind / split / f"{number:07d}.{suffix}").write_bytes(data)
        counts.update({split: 1, f"{split}_boxes": len(boxes), "negatives": int(not boxes)})
    if not counts["train_boxes"] or not counts["val_boxes"]:
        raise UserError("Training and validation each need a picture with a box. Label more pictures.")
    log.info(
        f"{counts['train']:,} pictures to train on and {counts['val']:,} held out; {counts['negatives']:,} hold no box."
    )
    if 2 * counts["negatives"] > counts["train"] + counts["val"]:
        log.warning(
            "Most pictures have no box, so they teach that nothing is there. If that is untrue, use unlabelled=skip."
        )
    layout = {"path": str(folder.absolute()), "train": "images/train", "val": "images/val", "names": classes}
    write_text(folder / "data.yaml", yaml.safe_dump(layout))
    return dict(counts)


def _splits(pictures: Sequence[Entry], annotations: Sequence[Annotation]) -> list[str]:
    """The source's own, if it has both. Otherwise pictures with boxes and those without are each divided."""
    given = [each.split or split_of(entry.name) or "train" for entry, each in zip(pictures, annotations, strict=True)]
    if len(set(given)) == 2:
        return given
    order = sorted(range(len(pictures)), key=lambda i: (not annotations[i].boxes, digest(pictures[i].name)))
    held_out = set(order[::_HELD_OUT])
    return ["val" if i in held_out else "train" for i in range(len(pictures))]
