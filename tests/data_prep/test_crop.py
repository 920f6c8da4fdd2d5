"""`crop`: where it cuts, and what it filters. The boxes are given, so the answers are known."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image, ImageFilter, ImageOps

from anigen.data.imaging.images import Place
from anigen.data.imaging.signatures import signature
from anigen.data.loading.opening import open_dataset
from anigen.data.loading.sampler import Sampler
from anigen.data.synthetic import draw_figure, draw_portrait
from anigen.pretrained.boxes import Box
from tests.support.helpers import MakesFolder, assert_same_training, packed, refused, table, train
from tests.support.scenes import add_boxes, boxes_of, crop, write_figures

FIGURE = draw_figure(0, 256)
BOXES = boxes_of(FIGURE)
FACE = BOXES[0][1]


def add(name, image, boxes=BOXES, **options):
    Path("art").mkdir(exist_ok=True)
    image.save(f"art/{name}", **options)
    add_boxes("art", name, boxes)


def rules(out="out"):
    return {row["source"]: row["reason"].partition(":")[0] for row in table(f"{out}/rejected.csv")}


@pytest.mark.parametrize(
    ("box", "settings", "cut"),
    [
        ([100, 100, 140, 140], {}, [82, 76, 158, 152]),
        ([150, 180, 190, 220], {}, [132, 156, 208, 232]),  # the same margins, wherever the box is
        ([100, 100, 140, 140], {"crop": "face"}, [96, 96, 144, 144]),
        ([100, 100, 120, 140], {"crop": "face"}, [86, 96, 134, 144]),
        ([0, 4, 40, 44], {}, [0, 0, 76, 76]),  # slid inside
        ([40, 40, 220, 220], {}, [0, 0, 256, 256]),  # shrunk
        ([100, 100, 140, 140], {"crop": "face", "resolution": "32x64"}, [96, 72, 144, 168]),
    ],
)
def test_the_region_is_relative_to_the_box_and_inside_the_picture(box, settings, cut):
    add("a.png", FIGURE.image, [("face", box)])
    (sample,) = crop(crop__min_colour=0, crop__min_sharpness=0, **settings)
    assert (sample["box"], sample["crop"], sample["original_size"]) == (box, cut, [256, 256])
    expected = FIGURE.image.crop(cut).resize(sample["pixels"].shape[1::-1], Image.Resampling.LANCZOS)
    assert np.array_equal(sample["pixels"], expected)


def test_a_portrait_can_run_from_the_figures_top_to_the_chin():
    add("a.png", FIGURE.image)
    add("b.png", FIGURE.image, BOXES[:1])
    (sample,) = crop(crop__from_figure=True)
    assert (sample["crop"][1], sample["crop"][3]) == (BOXES[1][1][1], FACE[3]) and rules()["b.png"] == "no figure"


def test_figures_are_padded_or_keep_their_shape_and_their_boxes_follow():
    image = FIGURE.image.copy()
    image.paste((255, 0, 255), (60, 120, 80, 140))
    add("a.png", image, [("figure", [40, 20, 140, 220]), ("hand", [60, 120, 80, 140])])
    (padded,) = crop(crop="figure", crop__margins=0, crop__fill="black", resolution=100)
    assert padded["hands"] == [[35, 50, 45, 60]] and padded["pixels"][55, 40] == pytest.approx([255, 0, 255], abs=9)
    assert not padded["pixels"][:, :25].any() and padded["pixels"][:, 25].all() and padded["upscaler"] is None
    (kept,) = crop(out="kept", crop="figure", crop__margins=0, crop__fit="keep", resolution=50)
    assert kept["pixels"].shape == (100, 50, 3) and kept["hands"] == [[10, 50, 20, 60]]


@pytest.mark.slow
def test_training_takes_random_squares_of_tall_crops_and_resumes_exactly():
    crop(
        write_figures("art", range(4)),
        crop="figure",
        crop__fit="keep",
        crop__margins="[-0.25,0,-0.25,0]",
        resolution=16,
    )
    dataset = open_dataset("out")
    whole = packed("out")["000.png"]["pixels"]
    top, bottom = dataset.read([0, 0], [Place(0, 0), Place(1, 1)])[0]
    assert len(whole) > 24 and np.array_equal(top, whole[:16]) and np.array_equal(bottom, whole[-16:])
    shares = [next(Sampler(4, 8, seed=0, start=16, rank=rank, ranks=2).places()) for rank in (0, 1)]
    assert shares[0] + shares[1] == next(Sampler(4, 8, seed=0, start=16).places())
    train("out", "parts", random_crop=True)
    assert_same_training(train("out", "parts", kimg=0.032), train("out", "whole", random_crop=True, kimg=0.032))
    with pytest.raises(AssertionError):
        assert_same_training("whole", train("out", "centred", kimg=0.032))


def test_transparent_and_rotated_pictures_are_cut_as_they_are_seen():
    sprite = FIGURE.image.convert("RGBA")
    sprite.paste((0, 0, 0, 0), (0, 0, 256, FACE[1]))
    add("sprite.png", sprite)
    exif = Image.Exif()
    exif[0x0112] = 6
    wide = FIGURE.image.crop((0, 0, 256, 200))
    add("turned.png", wide.rotate(90, expand=True), exif=exif)
    add("upright.png", wide)
    sprite, turned, upright = crop(duplicates=True, crop__panels=False)  # the clear strip is like a gutter
    assert (sprite["pixels"][:8] == 255).all() and np.array_equal(turned["pixels"], upright["pixels"])


def test_each_filter_gives_its_reason_and_the_funnel_adds_up(capsys):
    image, (x1, y1, x2, y2) = FIGURE.image, FACE
    add("0 good.png", image)
    shutil.copy("art/0 good.png", "art/copy.png")
    add_boxes("art", "copy.png", BOXES)
    add("mirror.jpg", ImageOps.mirror(image), [("face", [258 - x2, y1 + 2, 256 - x1, y2])], quality=70)
    add("resized.png", image.resize((192, 192)), [("face", [round(value * 0.75) for value in FACE])])
    add("part.png", image.crop((0, 0, 256, 150)), BOXES[:1])
    add("grey.png", image.convert("L"))
    add("sepia.jpg", ImageOps.colorize(image.convert("L"), "#201008", "#fff5e0", "#a87848"))
    add("blur.png", image.filter(ImageFilter.GaussianBlur(3)))
    add("small.png", image, [("face", [x1, y1, x1 + 6, y1 + 6])])
    add("two.png", image, [("face", FACE), ("face", [x2 + 2, y1, x2 + 9, y1 + 7])])
    add("wave.png", image, [("face", FACE), ("hand", [x1, y2 - 10, x1 + 20, y2 + 10])])
    add("z palette.png", draw_figure(1, 256).image.quantize(24), boxes_of(draw_figure(1, 256)))
    add("nobody.png", image, [])
    Path("art/cut.jpg").write_bytes(Path("art/mirror.jpg").read_bytes()[:-900])
    assert [sample["source"] for sample in crop()] == ["0 good.png", "z palette.png"]
    assert rules() == {
        **dict.fromkeys(["mirror.jpg", "resized.png", "part.png"], "near duplicate"),
        **dict.fromkeys(["grey.png", "sepia.jpg"], "monochrome"),
        **dict.fromkeys(["small.png", "two.png"], "too small"),
        **{"copy.png": "exact duplicate", "blur.png": "blurred", "wave.png": "a hand"},
        **{"nobody.png": "no face found", "cut.jpg": "damaged"},
    }
    funnel = {row["stage"]: int(row["count"]) for row in table("out/funnel.csv")}
    stages = "read", "selected", "detected", "boxes in those", "another head", "written"
    assert [funnel[name] for name in stages] == [14, 14, 12, 13, -1, 2]
    assert -sum(count for count in funnel.values() if count < 0) == len(table("out/rejected.csv")) == 13
    assert "near duplicate" in capsys.readouterr().out and Path("out/sheet.png").exists()
    assert "grey.png" in [sample["source"] for sample in crop(out="manga", crop="manga")]


def test_different_characters_in_one_pose_are_not_duplicates():
    signatures = [signature(draw_portrait(seed, 64).image) for seed in range(150)]
    assert not any(a.matches(b.thumbnail) for i, a in enumerate(signatures) for b in signatures[:i])


def test_posts_select_stay_attached_and_cap_their_characters():
    write_figures("art", range(1, 6))
    posts = [{"id": i, "rating": "g", "tag_string": "solo miku", "tag_string_character": "miku"} for i in range(1, 6)]
    posts[0]["rating"], posts[1]["tag_string"] = "e", "2girls"
    Path("art/001.png").write_text("never decoded")
    Path("art/posts.jsonl").write_text("\n".join(map(json.dumps, posts)))
    found = crop(per_character=2)
    assert [(each["post_id"], each["characters"], each["tags"][-2:]) for each in found] == [
        (number, ["miku"], ["solo", "miku"]) for number in (3, 4)
    ]
    assert rules() == {"001.png": "rated explicit", "002.png": "not solo", "005.png": "character cap"}


def test_a_rule_that_takes_much_is_pointed_out_early(monkeypatch, capsys):
    monkeypatch.setattr("data_prep.cropping.builder._WARN_AFTER", 4)
    write_figures("art", range(12))
    with refused("No crop is left.*too small +-12"):
        crop(resolution=512)
    assert (
        '"too small" has removed 4 of 4 detections. To keep more, use a higher crop.max_scale'
        in capsys.readouterr().err
    )
    assert len(table("out/rejected.csv")) == 12 and len(crop()) == 12


@pytest.mark.slow
def test_small_crops_are_enlarged_by_the_model_that_is_given():
    from spandrel.architectures.Compact import Compact

    network = Compact(num_feat=8, num_conv=2, upscale=2)
    torch.nn.init.zeros_(network.body[-1].weight)
    torch.nn.init.constant_(network.body[-1].bias, -0.2)  # so each pass repeats the pixels, and darkens them by 51
    torch.save({"params": network.state_dict()}, "dark.pth")
    safetensors.torch.save_file(network.state_dict(), "dark.safetensors")
    add("a.png", FIGURE.image, [("face", [100, 150, 140, 190])])
    settings = {"crop": "face", "crop__margins": 0, "crop__min_colour": 0, "crop__min_sharpness": 0}
    piece = np.int16(FIGURE.image.crop((100, 150, 140, 190)))
    for name, passes in (("dark.pth", 1), ("dark.safetensors", 2)):
        (sample,) = crop(out=name[5:], upscaler=name, resolution=40 * 2**passes, format="png", **settings)
        assert sample["upscaler"] == name
        assert np.array_equal(sample["pixels"][:: 2**passes, :: 2**passes], (piece - 51 * passes).clip(0))
    assert crop(resolution=80, **settings)[0]["upscaler"] == "lanczos"
    assert crop(out="large", upscaler="dark.pth", resolution=32, **settings)[0]["upscaler"] is None
    torch.save(MakesFolder(), "hostile.pth")
    with refused("no weights that spandrel knows"):
        crop(out="hostile", upscaler="hostile.pth", resolution=80, **settings)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"out": "art"}, "apart from the source"),
        ({"source": "absent"}, "does not exist"),
        ({"crop": "feet"}, "portrait"),
        ({"crop__margins": "[1,2]"}, "crop.margins"),
        ({"crop": "figure", "crop__from_figure": True}, "frames faces"),
        ({"detector": "cascade"}, "needs detector.weights"),
        ({"detector": "cascade", "crop": "hand"}, "finds only faces"),
        ({"detector": "cascade", "detector__weights": "art/boxes.csv"}, "not an OpenCV cascade"),
        ({"detector": "yolo", "detector__weights": "yolov8n.pt"}, "yolov8n.pt is not a file"),
        ({"detector": "yolo", "detector__weights": "art/boxes.csv"}, "ends in .pt or .onnx"),
        ({"detector": "yolo", "detector__threshold": 0.01}, "give 0.05 to 1"),
        ({"crop": "hand"}, "no hand, only face"),
        ({"ratings": "nice"}, "ratings=nice"),
    ],
)
def test_mistakes(settings, message):
    add("a.png", FIGURE.image, BOXES[:1])
    with refused(message):
        crop(**settings)


def test_the_cascade_finds_the_sprites_whole_heads_and_nothing_in_the_backgrounds(real_data):
    cascade = real_data / "models/lbpcascade_animeface.xml"
    found = crop(real_data / "illustrations/renpy", detector="cascade", detector__weights=cascade, resolution=128)
    labelled = json.loads((real_data / "illustrations/faces_model_labelled.json").read_bytes())
    assert len(found) >= 7 and [rules()[name] for name in rules() if name.startswith("bg")] == ["no face found"] * 4
    for sample in found:
        assert sample["pixels"][0, 0].tolist() == [255] * 3
        assert all(
            Box(*face).share_inside(Box(*sample["crop"])) == 1 for face in labelled.get(f"renpy/{sample['source']}", ())
        )
