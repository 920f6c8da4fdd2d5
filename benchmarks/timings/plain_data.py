"""The data commands as plain scripts, the baselines of `python -m benchmarks`. Each imports its own libraries.

python -m benchmarks.timings.plain_data NAME ARGUMENTS
"""

import sys
from pathlib import Path


def crop(source: str, out: str, cascade: str, side: str) -> None:
    """Detect with the same settings, cut and save."""
    import cv2

    detector = cv2.CascadeClassifier(cascade)
    for path in sorted(Path(source).rglob("*.jpg")):
        picture = cv2.imread(str(path))
        assert picture is not None
        grey = cv2.equalizeHist(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY))
        for i, (x, y, w, h) in enumerate(detector.detectMultiScale(grey, 1.1, 5, minSize=(48, 48))):
            head = picture[max(0, y - h // 2) : y + h * 13 // 10, max(0, x - w * 2 // 5) : x + w * 7 // 5]
            cv2.imwrite(
                f"{out}/{path.stem}-{i}.jpg", cv2.resize(head, (int(side),) * 2, interpolation=cv2.INTER_LANCZOS4)
            )


def crop_yolo(source: str, out: str, weights: str) -> None:
    import ultralytics

    for result in ultralytics.YOLO(weights).predict(f"{source}/**/*.jpg", conf=0.05, stream=True, verbose=False):
        result.save_crop(out)


def detector(source: str, out: str, epochs: str, side: str) -> None:
    """ultralytics on its own layout, without the plots and the font that it would download."""
    from unittest import mock

    import ultralytics

    Path(out, "data.yaml").write_text(f"path: {source}\ntrain: images/train\nval: images/val\nnames: [face]\n")
    with mock.patch("ultralytics.data.utils.check_font"):
        ultralytics.YOLO("yolov8n.yaml").train(
            data=f"{out}/data.yaml", project=out, epochs=int(epochs), imgsz=int(side), plots=False, amp=False
        )


def tag(source: str, out: str, tagger: str) -> None:
    """timm's own transform, and a text file for each picture."""
    import timm
    import torch
    from PIL import Image

    network = timm.create_model(f"local-dir:{tagger}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    paths = sorted(Path(source).rglob("*.jpg"))
    with torch.no_grad():
        for start in range(0, len(paths), 16):
            batch = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths[start : start + 16]])
            for path, chances in zip(paths[start:], network(batch).sigmoid(), strict=False):
                Path(out, f"{path.stem}.txt").write_text(str((chances > 0.35).nonzero().flatten().tolist()))


def rank(source: str, out: str, run: str) -> None:
    """The published way: one picture at a time through the discriminator, sorted by logit."""
    import numpy as np
    import torch
    from PIL import Image

    import anigen

    model, logits = anigen.load(run), {}
    for path in Path(source).rglob("*.jpg"):
        x = torch.from_numpy(np.array(Image.open(path).resize(model.resolution))).permute(2, 0, 1)[None] / 127.5 - 1
        logits[path.name] = float(model.get_submodule("discriminator")(x, torch.zeros(1, 0), 1))
    Path(out, "ranking.txt").write_text("\n".join(sorted(logits, key=logits.__getitem__)))


def prune(data: str, out: str) -> None:
    """Write the shards again without the worst hundredth."""
    import webdataset

    keys = [line.partition(",")[0] for line in Path(data, "ranking.csv").read_text().splitlines()[1:]]
    gone = set(keys[: len(keys) // 100])
    with Path(out, "0.tar").open("wb") as file, webdataset.TarWriter(file) as writer:
        for sample in webdataset.WebDataset(list(map(str, Path(data).glob("*.tar"))), shardshuffle=False):
            if sample["__key__"] not in gone:
                writer.write(sample)


def inspect(data: str, out: str) -> None:
    """Count the tags, and show the first pictures."""
    import collections
    import io
    import json

    import webdataset
    from PIL import Image

    counts, sheet = collections.Counter[str](), Image.new("RGB", (8 * 48, 8 * 48))
    for i, sample in enumerate(webdataset.WebDataset(list(map(str, Path(data).glob("*.tar"))), shardshuffle=False)):
        counts.update(json.loads(sample["json"])["tags"])
        if i < 64:
            sheet.paste(Image.open(io.BytesIO(sample["png"])), (i % 8 * 48, i // 8 * 48))
    sheet.save(f"{out}/sheet.png")
    print(counts.most_common(30))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
