"""Pictures and boxes, laid out for ultralytics to train on."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from anigen.data.imaging import images
from anigen.data.imaging.signatures import Signature, signature
from anigen.data.sources import Entry
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest, write_text
from data_prep.detection.annotations import Annotated, Annotation, split_of

log = logging.getLogger(__name__)

_HELD_OUT = 5  # one picture in this many, where the source names no validation set
_CANDIDATES = 32  # signatures compared from one bucket, however full it is


def stage(
    pictures: Sequence[Entry], annotated: Annotated, classes: list[str], folder: Path, size: int
) -> dict[str, int]:
    """Copies in YOLO's layout: upright, opaque and no larger than needed. ultralytics would rewrite originals."""
    counts: Counter[str] = Counter()
    annotations = [annotated.by_picture.get(entry.name, Annotation()) for entry in pictures]
    signatures, box_counts = {}, {}
    for kind, split in itertools.product(("images", "labels"), ("train", "val")):
        (folder / kind / split).mkdir(parents=True, exist_ok=True)
    for number, (entry, annotation) in enumerate(zip(pictures, annotations, strict=True)):
        try:
            image, whole = images.read_within(entry.read(), 2 * size)
            detections = annotation.detections(whole)
            if annotation.faulty and not detections:
                raise images.Unusable("without its bad box, it would teach that nothing is there")
        except images.Unusable as error:
            log.warning(f"Leaving out {entry.name}: {error}.")
            continue
        boxes = [
            (annotated.labels.index(each.label), each.box.mapped((1 / whole[0], 1 / whole[1]))) for each in detections
        ]
        lines = [
            f"{i} {(b.x1 + b.x2) / 2:.6f} {(b.y1 + b.y2) / 2:.6f} {b.width:.6f} {b.height:.6f}\n" for i, b in boxes
        ]
        for path, data in zip(
            _files(folder, "train", number), (images.encode(image, "jpg"), "".join(lines).encode()), strict=True
        ):
            path.write_bytes(data)
        signatures[number], box_counts[number] = signature(image), len(boxes)
    splits = _splits(pictures, annotations, _originals(signatures))
    for number, found in box_counts.items():
        split = splits[number]
        for path, place in zip(_files(folder, "train", number), _files(folder, split, number), strict=True):
            path.replace(place)
        counts.update({split: 1, f"{split}_boxes": found, "negatives": int(not found)})
    if not counts["train_boxes"] or not counts["val_boxes"]:
        raise UserError(
            "Training and validation each need a picture with a box. Label more pictures; copies count as one."
        )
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


def _files(folder: Path, split: str, number: int) -> tuple[Path, Path]:
    return folder / "images" / split / f"{number:07d}.jpg", folder / "labels" / split / f"{number:07d}.txt"


def _originals(signatures: Mapping[int, Signature]) -> dict[int, int]:
    """For each picture, the first of those that it is a copy of, directly or through others; else itself."""
    earlier, buckets = {number: number for number in signatures}, defaultdict[int, list[int]](list)

    def first(number: int) -> int:
        while earlier[number] != number:
            number = earlier[number]
        return number

    for number, each in signatures.items():
        for other in {other for bucket in each.buckets for other in buckets[bucket][-_CANDIDATES:]}:
            if each.gap(signatures[other].outline) is not None:
                low, high = sorted((first(number), first(other)))
                earlier[high] = low
        for bucket in each.buckets:
            buckets[bucket].append(number)
    return {number: first(number) for number in signatures}


def _splits(pictures: Sequence[Entry], annotations: Sequence[Annotation], originals: Mapping[int, int]) -> list[str]:
    """The source's own, if it has both. Otherwise pictures with boxes and those without are each divided.

    Copies of a picture are never on both sides.
    """
    groups = [originals.get(i, i) for i in range(len(pictures))]
    given = [each.split or split_of(entry.name) or "train" for entry, each in zip(pictures, annotations, strict=True)]
    if len(set(given)) == 2:
        trained = {group for group, split in zip(groups, given, strict=True) if split == "train"}
        if copies := [pictures[i].name for i, split in enumerate(given) if split == "val" and groups[i] in trained]:
            log.warning(f"{len(copies):,} held-out pictures, such as {copies[0]}, join their copies in training.")
        return ["train" if group in trained else "val" for group in groups]
    order = sorted(set(groups), key=lambda i: (not annotations[i].boxes, digest(pictures[i].name)))
    held_out = set(order[::_HELD_OUT])
    return ["val" if group in held_out else "train" for group in groups]
