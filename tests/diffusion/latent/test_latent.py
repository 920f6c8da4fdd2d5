"""Training and using a latent model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import anigen
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.opening import open_dataset
from anigen.data.store import exclusions
from anigen.diffusion.latent import config
from anigen.diffusion.latent.recipe import LatentRecipe
from tests.support.autoencoders import changed_copy, write_autoencoder
from tests.support.helpers import assert_same_training, command, refused, train
from tests.support.swatches import COLOURS, QUICK, colour_of, swatches

pytestmark = pytest.mark.usefixtures("brief_previews")


@pytest.fixture(scope="module")
def latent(autoencoder):
    return {"model": "latent", "model__autoencoder": autoencoder, "model__views": 3}


@pytest.fixture(scope="module")
def learned(latent, tmp_path_factory):
    folder = tmp_path_factory.mktemp("latent")
    data = swatches(folder / "swatches", red=8, blue=8)
    return train(
        data, folder / "run", kimg=1.6, **latent | QUICK | {"model__widths": "[16]", "model__attention": "[false]"}
    )


@pytest.fixture
def seen(monkeypatch):
    """Each step's batch, with what the recipe made of it."""
    steps, examples = [], LatentRecipe.examples

    def recorded(recipe, batch):
        batch = {name: each.clone() for name, each in batch.items()}  # the step reuses its tensors
        steps.append((batch, found := examples(recipe, batch)))
        return found

    monkeypatch.setattr(LatentRecipe, "examples", recorded)
    return steps


@pytest.mark.slow
def test_it_learns_and_repaints(learned):
    model = anigen.load(learned)
    for name in ("red", "blue"):
        pictures = np.stack(model.sample(f"{name} hair", "0-3", steps=4, guidance=1.2, autoguidance=1))
        assert pictures.shape == (4, 8, 8, 3) and np.abs(pictures - COLOURS[name]).mean() < 16
    mask = Image.new("L", (8, 8))
    mask.paste(255, (3, 3, 5, 5))
    (repainted,) = model.repaint(Image.new("RGB", (8, 8), COLOURS["blue"]), mask, "blue hair", steps=4)
    assert colour_of(repainted.crop((3, 3, 5, 5))) == "blue"
    assert "Encoded 16 pictures in 2 views in" in (learned / "train.log").read_text()


@pytest.mark.slow
def test_the_model_holds_the_datas_statistics_and_no_autoencoder(learned, autoencoder):
    # The autoencoder's first channels are red, green and blue, times 2, 5 and 9, plus 10, -4 and 0.
    codec, colours = anigen.load(learned).codec, torch.tensor([COLOURS["red"], COLOURS["blue"]]) / 127.5 - 1
    latents = colours * torch.tensor([2, 5, 9]) + torch.tensor([10, -4, 0])
    torch.testing.assert_close(codec.mean.flatten()[:3], latents.mean(0), atol=0.01, rtol=0)
    torch.testing.assert_close(codec.spread.flatten()[:3], latents.std(0, correction=0), atol=0.01, rtol=0)
    assert codec.spread.min() > 0  # of the channels that never vary
    stored = [*safetensors.torch.load_file(learned / "export/model.safetensors")]
    stored += torch.load(learned / "checkpoints/last.ckpt")["progress"]["weights"]
    assert not [name for name in stored if "encoder" in name or "decoder" in name]
    assert not [path for path in (learned / "export").iterdir() if bytes(autoencoder.parent) in path.read_bytes()]


@pytest.mark.slow
def test_an_export_takes_a_copy_of_its_autoencoder_and_no_other(learned, autoencoder, extractor):
    shutil.copy(learned / "export/model.safetensors", ".")
    with refused("small-vae is neither a folder here.*autoencoder="):
        command("sample", run="model.safetensors", out="out")
    with refused("does not hold the weights that this model trained with, those of small-vae"):
        command("sample", run="model.safetensors", out="out", autoencoder=write_autoencoder("other", seed=1))
    copy = Path(changed_copy(autoencoder, "a, copy", lambda _, weight: weight.half())).absolute()
    command("sample", run="model.safetensors", out="out", autoencoder=copy, prompt="red hair", seeds=0, steps=4)
    (picture,) = (Image.open(path) for path in Path("out").glob("*.png") if path.name != "grid.png")
    assert colour_of(picture) == "red" and "copy" not in picture.info["parameters"]
    command("evaluate", run=learned, extractor=extractor, count=4, steps=2, out="scores")
    assert json.loads(next(Path("scores").glob("*.json")).read_text())["fd"] >= 0


@pytest.mark.slow
def test_fine_tuning_keeps_the_statistics_and_needs_the_same_autoencoder(learned, autoencoder):
    inherited = {"init": learned, "model__widths": None, "model__attention": None, "model": "latent"}
    data = swatches(green=4)
    with refused("model.autoencoder=other is not that of init="):
        train(data, "tuned", model__autoencoder=write_autoencoder("other", seed=1), **inherited)
    tuned = anigen.load(train(data, "tuned", model__autoencoder=autoencoder, model__lr=1e-9, **inherited))
    torch.testing.assert_close(tuned.codec.state_dict(), anigen.load(learned).codec.state_dict())
    assert colour_of(tuned.sample("blue hair", steps=4)[0]) == "blue"


@pytest.mark.slow
def test_a_run_continues_exactly_whether_its_latents_are_held_or_streamed(dataset, latent, seen):
    whole = train(dataset, "whole", kimg=0.032, **latent)
    labels = torch.cat([labels for _, (_, _, labels) in seen])
    assert {(0, 0), (1, 0), (0, 1), (1, 1)} == set(map(tuple, labels[:, :2].tolist()))
    train(dataset, "parts", kimg=0.016, **latent)
    assert_same_training(whole, train(dataset, "parts", kimg=0.032, data__cache_gb=0, **latent))


def test_mixing_balancing_and_pruning_choose_the_latents(latent, seen):
    command("pack", source=swatches(red=12, blue=3, green=1), out="main", resolution=8)
    main = open_dataset("main")
    green = {main.key(i): i for i in range(16) if main.index.tags(i) == ["green hair"]}
    exclusions.write(Path("main"), [exclusions.Round(how="by hand", samples=green)])
    Path(swatches("more", green=1), "green0.txt").write_text("mixed")
    train("main", "run", data__mix="more:0.25", data__balance=1, batch=64, kimg=0.064, **latent)
    ((batch, _),), model = seen, anigen.load("run")
    tags = [model.tags[i] for i in batch["tags"].argmax(1)]
    assert {tag: tags.count(tag) for tag in tags} == pytest.approx(
        {"red hair": 24, "blue hair": 24, "mixed": 16}, abs=4
    )
    drawn = model.codec.autoencoder(model.device, str(latent["model__autoencoder"])).decode(batch["latents"].float())
    assert [colour_of(each.permute(1, 2, 0)) for each in drawn] == [
        tag.replace("mixed", "green").split()[0] for tag in tags
    ]


@pytest.mark.slow
def test_text_regions_and_geometry_follow_each_view(latent, text_encoder, seen, monkeypatch):
    """The pictures are white inside their one box, so a latent shows where its region must lie."""
    picture, box = Image.new("RGB", (64, 32)), (8, 4, 32, 20)
    picture.paste("white", box)
    Path("boxed").mkdir()
    picture.save("boxed/0.png")
    Path("boxed/0.txt").write_text("blue hair")
    monkeypatch.setattr(Dataset, "record", lambda *_: {"hands": [box]})
    more = {"model__text": text_encoder, "model__geometry": True, "model__region_weight": 2, "model__views": 8}
    train("boxed", "run", resolution="32x24", random_crop=True, batch=32, **latent | more)
    ((batch, (_, regions, labels)),) = seen
    white = (batch["latents"][:, :1].float() - 8) / 4
    assert (white - regions.clamp(0, 1)).abs().mean((1, 2, 3)).max() < 0.04 < (white - white[:1]).abs().mean() / 2
    still = ~labels[:, :2].any(1)  # the further right a crop lies, the less of the box it shows
    assert torch.corrcoef(torch.stack([labels[still, 6], white[still].mean((1, 2, 3))]))[0, 1] < -0.8
    assert batch["texts"].shape == (32, 6, 32)


def test_sides_must_fit_the_autoencoder(dataset):
    deep = write_autoencoder("deep", levels=4)
    with refused("multiples of 8, and 20x16 has others. Give resolution=16x16"):
        train(dataset, "run", model="latent", model__autoencoder=deep, resolution="20x16")
    assert LatentRecipe.default_resolution((500, 333), "base") == (496, 328)
    assert LatentRecipe.default_resolution((2000, 1000), "tiny") == (128, 64)


def test_the_unet_gets_at_most_64_patches_a_side():
    assert [config.defaults("base", (side, side), 3400).model["patch"] for side in (16, 32, 64, 128)] == [1, 1, 1, 2]
