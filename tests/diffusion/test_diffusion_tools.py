"""Repainting, comparison grids, and models that come from or go to other tools."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline, UNet2DConditionModel
from PIL import Image

import anigen
from anigen.pretrained.boxes import Box, Detection
from anigen.pretrained.text import TextEncoder
from anigen.pretrained.upscaler import Upscaler
from anigen.pretrained.yolo import Yolo
from tests.support.helpers import command, refused, train
from tests.support.swatches import COLOURS, QUICK, colour_of, swatches


@pytest.mark.slow
def test_repainting_fits_its_surroundings_and_leaves_them_exact():
    run = train(swatches(red=8, blue=8), "run", kimg=4, model__max_tags=0, **QUICK)
    mask = np.zeros((40, 100), np.uint8)
    mask[12:22, 70:80] = 255
    Image.fromarray(mask).save("mask.png")
    for name in ("red", "blue"):
        picture = (COLOURS[name] + np.random.default_rng(0).integers(-9, 9, (40, 100, 3))).astype(np.uint8)
        picture[mask > 0] = COLOURS["green"]
        Image.fromarray(picture).save("bad.png")
        command("sample", run=run, image="bad.png", mask="mask.png", seeds="0-3", out=name)
        for path in Path(name).glob("0*.png"):
            result = np.asarray(Image.open(path))
            assert np.array_equal(result[mask == 0], picture[mask == 0]) and colour_of(result[12:22, 70:80]) == name
    with refused("made with image="):
        command("sample", run=run, image="bad.png", mask="mask.png", seeds=0, out="red")


def test_repainting_takes_paths_and_names_a_bad_one(trained):
    model, picture, mask = anigen.load(trained), Image.new("RGB", (20, 16), "red"), Image.new("L", (20, 16))
    mask.paste(255, (4, 4, 9, 9))
    picture.save("picture.png"), mask.save("mask.png")
    (expected,) = model.repaint(picture, mask, steps=1)
    assert list(model.repaint("picture.png", Path("mask.png"), steps=1)) == [expected] != [picture]
    with pytest.raises(anigen.UserError, match=r"mask=.*absent\.png"):
        model.repaint(picture, "absent.png")


def test_exporting_leaves_the_model_as_it_was(trained):
    model = anigen.load(trained)
    before = [(each.data_ptr(), each.stride()) for each in model.parameters()]
    assert not model.denoiser.unet.conv_in.weight.is_contiguous()
    assert "unet/diffusion_pytorch_model.safetensors" in model.portable("diffusers", {})
    assert [(each.data_ptr(), each.stride()) for each in model.parameters()] == before


@pytest.mark.slow
def test_threads_share_a_text_model_and_load_its_encoder_once(dataset, text_encoder, brief_previews, monkeypatch):
    model = anigen.load(train(dataset, "run", model__text=text_encoder, model__lr=0.01))
    folder, loads, load = str(shutil.copytree(text_encoder, Path("copy").resolve())), [], TextEncoder.__init__
    monkeypatch.setattr(TextEncoder, "__init__", lambda *given: loads.append(given[1]) or load(*given))

    def sample(job):
        return model.sample(["red hair", "blue eyes", "a girl"][job % 3], job, steps=2, batch=1, text_encoder=folder)

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(sample, range(6)))
    assert together == list(map(sample, range(6))) and loads == [folder]


def test_a_detected_hand_is_repainted(trained, monkeypatch):
    found = [Detection("hand", Box(20, 20, 40, 40), 0.9), Detection("hand", Box(0, 0, 9, 9), 0.1)]
    monkeypatch.setattr(Yolo, "__call__", lambda *_: [found])
    Image.new("RGB", (64, 64), (1, 2, 3)).save("in.png")
    settings = {"run": trained, "image": "in.png", "seeds": 0, "steps": 2, "out": "out"}
    command("sample", region="hand", hand_detector="hands.pt", **settings)
    rows, columns = (np.asarray(Image.open("out/000000.png")) != (1, 2, 3)).any(2).nonzero()
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (17, 43, 17, 43)
    Image.new("L", (8, 8)).save("small.png")
    Image.new("L", (64, 64)).save("black.png")
    for mask, message in [("small.png", "Make them equal"), ("black.png", "all black")]:
        with refused(message):
            command("sample", mask=mask, **settings)
    with refused("give one of mask="):
        command("sample", mask="black.png", region="hand", hand_detector="hands.pt", **settings)


def cell(row, column, rows, columns, side=96):
    sheet = np.asarray(Image.open("out/grid.png"))
    return sheet[len(sheet) - (rows - row) * side :][:side, sheet.shape[1] - (columns - column) * side :][:, :side][
        ::6, ::6
    ]


@pytest.mark.parametrize(
    ("rows", "columns", "shape", "last"),
    [
        ("checkpoint", "guidance:1,2,4", (2, 3), {"checkpoint": "0.096", "guidance": 4}),
        (
            "prompt:blue hair, smile|red eyes",
            "checkpoint:0.096,0.048",
            (2, 2),
            {"prompt": "red eyes", "checkpoint": "0.048"},
        ),
        ("steps:1,3", None, (2, 2), {"steps": 3, "seeds": 6}),
    ],
)
def test_each_cell_of_a_comparison_is_that_sample(trained, rows, columns, shape, last):
    command("sample", run=trained, rows=rows, columns=columns, prompt="smile", seeds="5-6", steps=2, out="out")
    options = {"prompt": "smile", "seeds": 5, "steps": 2} | last
    (expected,) = anigen.load(trained, options.pop("checkpoint", None)).sample(**options)
    assert np.array_equal(cell(shape[0] - 1, shape[1] - 1, *shape), expected)
    assert not np.array_equal(cell(0, shape[1] - 1, *shape), expected)
    sheet = np.asarray(Image.open("out/grid.png"))
    assert sheet[: -96 * shape[0]].min() < 80 and sheet[:, : -96 * shape[1]].min() < 80  # the labels' ink


def test_a_comparison_redraws_a_given_picture(trained):
    Image.new("RGB", (16, 16), "red").save("in.png")
    command("sample", run=trained, image="in.png", columns="strength:1,0.1", seeds=3, steps=2, out="out")
    (alone,) = anigen.load(trained).repaint("in.png", seeds=3, steps=2, strength=0.1)
    assert Image.open("out/grid.png").getpixel((-1, -1)) == alone.getpixel((-1, -1))


def test_a_comparison_checks_everything_before_it_draws(trained):
    for rows, message in [
        ("colour:1", "cannot be a row"),
        ("guidance", "its values"),
        ("seed:1", "both vary"),
        ("steps:1,x", "steps=x"),
    ]:
        with refused(message):
            command("sample", run=trained, rows=rows, out="out")
    assert not Path("out").exists()


def test_pictures_and_grids_pass_through_the_upscaler(trained, monkeypatch):
    monkeypatch.setattr(Upscaler, "__call__", lambda _, picture: picture.resize((128, 128)))
    Path("up.pth").write_text("weights")
    settings = {"run": trained, "seeds": 0, "steps": 1}
    command("sample", upscaler="up.pth", out="one", **settings)
    command("sample", upscaler="up.pth", out="out", rows="guidance:1,2", **settings)
    assert np.array_equal(np.asarray(Image.open("out/grid.png"))[-128:, -128:], Image.open("one/000000.png"))
    with refused("made with upscaler="):
        command("sample", out="one", **settings)


@pytest.fixture
def elite():
    """A narrow checkpoint, built as Anime-Elite builds its own."""
    unet = UNet2DConditionModel(
        sample_size=128,
        in_channels=3,
        out_channels=3,
        block_out_channels=(96, 96),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=256,
        attention_head_dim=8,
    ).eval()
    tags = torch.nn.Sequential(torch.nn.Linear(3, 512), torch.nn.SiLU(), torch.nn.Linear(512, 1024))
    conditioner = {f"net.{name}": weight for name, weight in tags.state_dict().items()}
    return unet, tags, {"unet": unet.state_dict(), "tag_cond": conditioner}


@pytest.mark.parametrize(
    "vocab", [["1girl", "blue_hair", "smile"], {"smile": 2, "1girl": 0, "blue_hair": 1}], ids=["list", "dict"]
)
def test_an_anime_elite_checkpoint_predicts_the_same(elite, vocab):
    unet, tags, contents = elite
    torch.save(contents | {"vocab": vocab}, "elite.pt")
    model, z, level = anigen.api.loading.import_model(Path("elite.pt")), torch.randn(1, 3, 16, 16), torch.tensor([400])
    with torch.no_grad():
        theirs = unet(z, level, tags(torch.tensor([[0.0, 1, 0]])).view(1, 4, 256)).sample
        ours = model.denoiser(z, level, model.conditions([model.parse("Blue Hair")]), torch.zeros(1, 11))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_an_import_samples_and_is_fine_tuned(elite, dataset, brief_previews, monkeypatch):
    monkeypatch.setattr("anigen.diffusion.importing._RESOLUTION", (8, 8))
    torch.save(elite[2] | {"vocab": ["1girl", "blue_hair", "smile"]}, "elite.pt")
    command("import_", "elite.pt", out="elite")
    unset = dict.fromkeys(("model__widths", "model__attention", "size"))
    tuned = anigen.load(train(dataset, "tuned", init="elite", model__lr=1e-9, kimg=0.008, **unset))
    before, after = (model.sample("smile", steps=2)[0] for model in (anigen.load("elite"), tuned))
    assert "red eyes" in tuned.tags and np.abs(np.asarray(before).astype(int) - after).max() <= 1


@pytest.mark.parametrize("kind", ["tags", "published", "text"])
@pytest.mark.slow
def test_the_diffusers_folder_predicts_the_same(dataset, text_encoder, brief_previews, monkeypatch, kind):
    monkeypatch.setattr("diffusers.utils.dynamic_modules_utils.HF_MODULES_CACHE", str(Path("modules").resolve()))
    settings = {
        "tags": {"resolution": "18x14", "model__geometry": True},
        "published": {"model__conditioning": "cross_attention", "model__prediction": "epsilon", "model__patch": 1},
        "text": {"model__text": text_encoder},
    }[kind]
    run = train(dataset, "run", model__lr=0.01, kimg=0.048, **settings)
    command("export", run=run, out="hub", text_encoder=text_encoder if kind == "text" else None)
    assert not any(str(text_encoder.parent).encode() in path.read_bytes() for path in Path("hub").rglob("*.json"))
    pipeline, model = DiffusionPipeline.from_pretrained("hub", trust_remote_code=True), anigen.load(run)
    z, level = torch.randn(1, 3, *model.resolution[::-1]), torch.tensor([300])
    with torch.no_grad():
        theirs = pipeline._output(z, 300, 0.5, pipeline._inputs(["Blue hair, smile"]), "unet")
        ours = model.denoiser(
            z, level, model.conditions([["blue hair", "smile"]], str(text_encoder)), torch.zeros(1, 11)
        )
    assert ours.std() > 0.01
    torch.testing.assert_close(theirs, ours, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        pipeline.scheduler.alphas_cumprod, model.process.log_snr.sigmoid().float(), atol=1e-5, rtol=0
    )
    assert pipeline("smile", num_inference_steps=3).images[0].size == model.resolution


@pytest.mark.slow
def test_the_diffusers_folder_draws_what_is_asked_without_anigen():
    command("export", run=train(swatches(red=8, blue=8), "run", kimg=2.4, **QUICK), out="hub")
    script = (
        "import os, sys; sys.modules['anigen'] = None; os.environ['HF_MODULES_CACHE'] = os.path.abspath('modules');"
        "import diffusers; pipeline = diffusers.DiffusionPipeline.from_pretrained('hub', trust_remote_code=True);"
        "[each.save(f'{i}.png') for i, each in enumerate(pipeline(['red_hair', 'blue hair']).images)]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [colour_of(Image.open(f"{i}.png")) for i in range(2)] == ["red", "blue"]
