"""`crop` of videos, animations and datasets of clips."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

from anigen.data.synthetic import draw_portrait
from anigen.pretrained.boxes import Box, Detection
from anigen.pretrained.cascade import Cascade
from tests.support.films import clips, write_video
from tests.support.helpers import refused, table
from tests.support.scenes import CASCADE, crop

FACES = CASCADE | {"crop__min_sharpness": 0, "workers": 0}


@pytest.fixture(autouse=True)
def looked_at(monkeypatch):
    pictures = []

    def detect(_, batch):
        pictures.extend(batch)
        return [[Detection("face", Box(24, 24, 72, 72), 9)] for _ in batch]

    monkeypatch.setattr(Cascade, "__call__", detect)
    Path("cascade.xml").write_text("stands in")
    return pictures


def shot(seed, sharp):
    """Six drawings of a face, beside which something moves. Only one is in focus."""
    frames = []
    for i in range(6):
        frame = draw_portrait(seed, 96).image.convert("RGB")
        frame.paste("black", (0, 14 * i, 10, 14 * i + 10))
        frames.append(np.asarray(frame.filter(ImageFilter.GaussianBlur(0 if i == sharp else 0.8))))
    return frames


def picked(samples):
    return [(sample["source"], sample["frame"]) for sample in samples]


def test_the_sharpest_frame_of_each_scene_is_kept_once(looked_at):
    write_video("art/ep.mkv", [*shot(1, 4), *shot(2, 1), *shot(1, None)], crf="8")
    Path("art/ep.txt").write_text("my show")
    found = crop(**FACES)
    assert picked(found) == [("ep.mkv", 4), ("ep.mkv", 7)] and found[0]["tags"] == ["my show"]
    assert len(looked_at) == 9 and {row["reason"].partition(":")[0] for row in table("out/rejected.csv")} == {
        "repeated"
    }
    assert len(crop(out="all", duplicates=True, **FACES)) == len(looked_at) == 9  # no frame is detected twice
    shutil.move("art/ep.mkv", "art/moved.mkv")
    shutil.copy("art/moved.mkv", "art/repeat.mkv")
    moved = crop(**FACES)
    assert picked(moved) == [("moved.mkv", 4), ("moved.mkv", 7)]
    assert [each["key"] for each in moved] == [each["key"] for each in found]
    with refused("per_scene"):
        crop(per_scene=1, **FACES)


def test_a_video_alone_or_in_an_archive_or_an_animation():
    write_video("art/ep.mkv", film := shot(1, 4), crf="8")
    Path("moving").mkdir()
    first, *rest = map(Image.fromarray, film)
    first.save("moving/a.png", save_all=True, append_images=rest)
    for i, source in enumerate(["art/ep.mkv", shutil.make_archive("art", "zip", "art"), "moving"]):
        assert [sample["frame"] for sample in crop(source, f"out{i}", per_scene=1, **FACES)] == [4]
    shutil.copy("art/ep.mkv", "moving")
    (still,) = crop("moving", per_scene=0, **FACES)
    assert "frame" not in still and table("out/rejected.csv") == [
        {"source": "ep.mkv", "reason": "a video: per_scene=0"}
    ]


def test_clips_give_portraits_but_not_those_held_out():
    write_video("in/ep.mkv", [*shot(1, 4), *shot(2, 1), *shot(4, 3), *shot(3, 2), *shot(1, None)], crf="8")
    found = clips("in", out="shots", held_out=0.2, duplicates=True)
    assert [clip["start"] for clip in found if clip["split"] == "held_out"] == [12]
    assert picked(crop("shots", **FACES)) == [("ep.mkv", 4), ("ep.mkv", 7), ("ep.mkv", 20)]


def test_a_shot_that_returns_gives_nothing_new():
    write_video("art/ep.mkv", [*shot(1, 4), *shot(2, 1), *shot(1, 4)], crf="0")
    assert picked(crop(**FACES)) == [("ep.mkv", 4), ("ep.mkv", 7)]
