"""Among copies, `crop` keeps the best."""

import io
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image, ImageFilter

from anigen.data.imaging import images
from anigen.data.loading.opening import open_dataset
from anigen.data.store import exclusions, shards
from anigen.data.synthetic import draw_portrait
from anigen.pretrained.boxes import Box
from data_prep.cropping import grades
from data_prep.cropping.replacing import CropLedger
from tests.support.helpers import table
from tests.support.scenes import add_boxes, crop

ANY = {"crop": "face", "crop__min_colour": 0, "crop__min_sharpness": 0, "workers": 0}
FULL = draw_portrait(0, 256).image.convert("RGB")
SMALL = FULL.resize((96, 96), Image.Resampling.LANCZOS)


def add(name, image):
    Path("art").mkdir(exist_ok=True)
    image.save(f"art/{name}")
    add_boxes("art", name, [("face", [image.width * quarters // 4 for quarters in (1, 1, 3, 3)])])


def sources(samples):
    return [sample["source"] for sample in samples]


def grade(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    middle = Box(0.3, 0.3, 0.7, 0.7).mapped(image.size).rounded()
    return grades.of_picture(images.decode(file.getvalue())[0], file.getvalue(), middle)


@pytest.mark.parametrize(
    "worse",
    [
        lambda: grade(SMALL),
        lambda: grade(SMALL.filter(ImageFilter.SHARPEN)),
        lambda: grade(SMALL.resize((512, 512), Image.Resampling.BICUBIC)),
        lambda: grade(FULL.resize((200, 200), Image.Resampling.NEAREST)),
        lambda: grade(FULL, "JPEG", quality=40),
        lambda: grade(FULL.quantize(64)),
    ],
    ids=["shrunk", "sharpened", "enlarged again", "aliased", "recompressed", "fewer colours"],
)
def test_the_original_beats_its_copy(worse):
    original = grade(FULL, "JPEG", quality=95)
    assert original.beats(worse()) and not worse().beats(original) and not original.beats(original)


def test_of_large_copies_the_larger_wins():
    large = draw_portrait(0, 1000).image.convert("RGB")
    assert grade(large, "BMP").beats(grade(large.resize((750, 750), Image.Resampling.LANCZOS), "BMP"))


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_the_best_copy_stays_though_a_worse_is_in_a_shard_by_then(workers, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SAMPLES", 2)
    add("a.png", SMALL)
    for seed in range(1, 5):
        add(f"b{seed}.png", draw_portrait(seed, 96).image)
    add("c.png", FULL.resize((160, 160)))
    add("d.png", FULL)
    add("e.png", SMALL)
    assert sources(crop(**ANY | {"workers": workers})) == ["b1.png", "b2.png", "b3.png", "b4.png", "d.png"]
    assert [row["source"] for row in table("out/rejected.csv")] == ["a.png", "c.png", "e.png"]
    assert len(open_dataset("out")) == 5 and len(list(Path("out").glob("*.tar"))) == 3


@pytest.mark.parametrize("old_ledger", [False, True])
def test_a_better_copy_in_a_later_run_takes_the_samples_place(old_ledger, monkeypatch):
    add("a.png", SMALL)
    add("b.png", draw_portrait(1, 96).image)
    key = crop(**ANY)[0]["key"]
    exclusions.write(Path("out"), [exclusions.Round(how="test", samples={key: 0})])
    if old_ledger:
        with closing(sqlite3.connect("out/ledger.sqlite")) as ledger:
            ledger.executescript("DROP TABLE grades; DROP TABLE casts; DROP TABLE replaced")
    add("c.png", FULL)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(CropLedger, "compact", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        crop(**ANY)
    found = crop(**ANY)
    assert sources(found) == ["b.png", "c.png"] and found[1]["key"] == key and open_dataset("out").excluded == {1}
    Path("art/b.txt").write_text("smile")  # so that every verdict is made again
    assert [sample["key"] for sample in crop(**ANY)] == [sample["key"] for sample in found]


def test_a_larger_crop_of_a_face_replaces_a_smaller_from_another_picture():
    page = Image.new("RGB", (300, 96), "teal")
    page.paste(SMALL)
    Path("art").mkdir()
    page.save("art/a.png")
    add_boxes("art", "a.png", [("face", [24, 24, 72, 72])])
    add("b.png", FULL)
    assert sources(crop(**ANY | {"crop__margins": 0})) == ["b.png"]
