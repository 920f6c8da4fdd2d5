"""Crops stop at a comic's panel borders, and nowhere else."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from anigen.data.synthetic import draw_figure
from anigen.pretrained.boxes import Box
from data_prep.cropping import framing
from data_prep.cropping.settings import Preset
from tests.support.scenes import add_boxes, crop

FACE = Box(100, 100, 160, 160)
WHOLE = Box(73, 64, 187, 178)


def page(*shapes, fill="white", outline=None):
    noise = np.random.default_rng(0).integers(60, 200, (16, 16, 3), np.uint8)
    picture = Image.fromarray(noise).resize((256, 256), Image.Resampling.BICUBIC)
    for shape in shapes:
        ImageDraw.Draw(picture).polygon(shape, fill, outline, 3)
    return picture


def strip(x1, y1, x2, y2):
    return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]


def region(picture, box=FACE, panels=True):
    preset = Preset(panels=panels)
    return framing.region(box, box.with_margins(preset.margins), picture, preset, (64, 64))


@pytest.mark.parametrize(
    ("picture", "panel"),
    [
        (page(strip(-9, 70, 270, 80)), Box(0, 81, 256, 256)),
        (page(strip(-9, 70, 270, 80), fill="black"), Box(0, 81, 256, 256)),
        (page(strip(-9, 66, 270, 82), outline="black"), Box(0, 83, 256, 256)),
        (page(strip(-9, 70, 270, 80), strip(170, 80, 180, 270)), Box(0, 81, 170, 256)),
        (page([(0, 50), (256, 80), (256, 90), (0, 60)]), Box(0, 80, 256, 256)),
        (page(strip(-9, 168, 270, 270)), Box(0, 0, 256, 168)),
    ],
    ids=["white", "black", "framed", "corner", "slanted", "margin"],
)
def test_a_crop_stays_in_its_panel(picture, panel):
    cut = region(picture)
    assert cut.clipped(panel) == cut and FACE.clipped(cut) == FACE and cut.width == cut.height >= 85
    assert region(picture, panels=False) == WHOLE


def test_what_is_no_border_changes_nothing():
    assert region(page(strip(-9, 70, 270, 80), fill="red")) == region(page(strip(60, 70, 120, 80))) == WHOLE
    for seed in range(8):
        figure = draw_figure(seed, 256)
        face = Box(*figure.face).rounded()
        assert region(figure.image.convert("RGB"), face) == region(figure.image, face, panels=False)


def test_a_dataset_that_was_made_without_continues_without():
    Path("art").mkdir()
    page(strip(-9, 70, 270, 80)).save("art/a.png")
    add_boxes("art", "a.png", [("face", FACE)])
    crop(crop__panels=False, crop__min_sharpness=0)
    assert "panels" not in json.loads(Path("out/manifest.json").read_bytes())["settings"]["crop"]
    assert crop(crop__min_sharpness=0)[0]["crop"] == list(WHOLE)
    assert crop(crop__min_sharpness=0, overwrite=True)[0]["crop"][1] > 80
