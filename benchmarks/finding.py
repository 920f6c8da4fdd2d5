"""Finding a character's faces from five examples, among those of a cartoon's frames.

Examples come from the training split, on which `find` was tuned. The validation split took no part in that.
"""

import csv
import random
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

import data_prep
from anigen.data.loading.opening import open_dataset
from benchmarks.common import WORK, extractor, real_data, report

CHARACTERS, EXAMPLES, DRAWS = ("dad", "deedee", "dexter", "mom"), 5, 10
ALL_KEPT = {"min_colour": 0, "min_sharpness": 0, "other_heads": True, "max_scale": 100}


def cropped(frames: Path, split: str) -> tuple[Path, dict[str, str]]:
    """The split's faces as `crop` cuts them, and whose each key is."""
    with (frames / "boxes.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    names = {(row["file"], float(row["x1"]), float(row["y1"])): row["character"] for row in rows}
    listed = frames / f"{split}.csv"
    lines = (",".join([*(row[name] for name in ("file", "x1", "y1", "x2", "y2")), "face\n"]) for row in rows)
    listed.write_text("".join(["file,x1,y1,x2,y2,label\n", *lines]), encoding="utf-8")
    source, folder, boxes = frames / "images" / split, WORK / f"finding-{split}", {"name": "boxes", "path": listed}
    data_prep.crop(source, folder, crop={"name": "face", **ALL_KEPT}, detector=boxes, resolution=128, duplicates=True)
    dataset = open_dataset(str(folder))
    records = {dataset.key(i): dataset.record(i) for i in range(len(dataset))}
    return folder, {key: names[each["source"], each["box"][0], each["box"][1]] for key, each in records.items()}


def main() -> None:
    if not (frames := WORK / "finding-frames").exists():
        with tarfile.open(real_data("boxes/cartoon_faces.tar")) as tar:
            tar.extractall(frames, filter="data")
    splits = {split: cropped(frames, split) for split in ("train", "val")}
    training, owners = open_dataset(str(splits["train"][0])), splits["train"][1]
    for split, (folder, names) in splits.items():
        figures = []
        for character in CHARACTERS:
            own = [i for i, name in enumerate(owners.values()) if name == character]
            for seed in range(DRAWS):
                chosen = random.Random(seed).sample(own, EXAMPLES)
                examples = [Image.fromarray(picture) for picture in training.read(chosen)[0]]
                found, given = data_prep.find(folder, examples, extractor=extractor()), set(training.keys(chosen))
                right = np.cumsum([names[row.key] == character for row in found.ranked if row.key not in given])
                enough, count = int(right.searchsorted(0.8 * right[-1])), len(set(found.matches) - given)
                matched = right[count - 1] if count else 0
                figures.append((right[enough] / (enough + 1), matched / max(1, count), matched / right[-1]))
            report(f"  {character}: precision at 80% recall, %", 100 * np.mean(figures[-DRAWS:], 0)[0])
        at_recall, precision, recall = 100 * np.mean(figures, 0)
        report(f"{split}, {len(names)} faces: precision at 80% recall, %", at_recall, at_least=90)
        report("  precision of the estimated matches, %", precision)
        report("  their recall, %", recall)


if __name__ == "__main__":
    main()
