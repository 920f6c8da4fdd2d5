import json
import math
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import anigen
from anigen.data.imaging import images
from anigen.data.imaging.images import Place
from anigen.data.loading import mixing
from anigen.data.loading.opening import open_dataset
from anigen.data.loading.sampler import Sampler
from anigen.diffusion import captions, geometry
from anigen.diffusion.loss import denoising_loss
from anigen.diffusion.recipe import DiffusionRecipe
from anigen.metrics.adherence import Probe, colours
from anigen.pretrained.text import TextEncoder
from anigen.runtime.files import cache_folder
from tests.support.helpers import (
    assert_same_training,
    command,
    refused,
    table,
    train,
    train_gan,
    train_vqgan,
    write_files,
)
from tests.support.scenes import crop, write_figures
from tests.support.swatches import COLOURS, QUICK, colour_of, swatches


@pytest.mark.slow
def test_a_model_trained_from_tags_takes_sentences(text_encoder):
    run = train(swatches(red=8, green=8, blue=8), "run", kimg=4, model__text=text_encoder, **QUICK)
    model = anigen.load(run)
    for name in COLOURS:
        pictures = model.sample(f"A girl with {name} hair", range(16), text_encoder=str(text_encoder))
        assert list(map(colour_of, pictures)).count(name) >= 12  # by chance, 5
    assert str(text_encoder.parent).encode() not in (run / "export/model.safetensors").read_bytes()


@pytest.mark.slow
def test_embeddings_are_cached_and_a_text_run_continues(dataset, text_encoder, monkeypatch):
    whole = train(dataset, "whole", kimg=0.032, model__text=text_encoder)
    call, batches = TextEncoder.__call__, []
    monkeypatch.setattr(
        TextEncoder, "__call__", lambda encoder, texts: batches.append(len(texts)) or call(encoder, texts)
    )
    train(dataset, "parts", model__text=text_encoder)
    assert_same_training(train(dataset, "parts", kimg=0.032), whole)
    assert set(batches) <= {1}  # the previews' prompts
    assert list(cache_folder("texts").glob("*/.anigen-users"))  # so that the cache's bound covers them
    tuned = anigen.load(train(dataset, "tuned", init=whole, model__text=text_encoder))
    assert torch.equal(tuned.text_mean, anigen.load(whole).text_mean)


@pytest.mark.slow
def test_another_encoder_is_refused(dataset, text_encoder, extractor, trained):
    run = train(dataset, "run", model__text=text_encoder)
    torch.manual_seed(1)  # with 0, it would get the weights of the fixture
    other = transformers.CLIPTextModel(transformers.AutoConfig.from_pretrained(text_encoder))
    other.save_pretrained(shutil.copytree(text_encoder, "other"))
    with refused("not the text encoder that this model trained with"):
        command("sample", run=run, prompt="red", text_encoder="other")
    with refused("not CLIP or SigLIP"):
        train(dataset, "dino", model__text=extractor)
    with refused("must be those of init="):
        train(dataset, "tuned", init=trained, model__text=text_encoder)


def test_wordings_name_only_the_pictures_own_tags():
    texts = captions.wordings(["blue hair", "red eyes", "smile"])
    assert texts[0] == "blue hair, red eyes, smile" and len(set(texts)) > 3
    assert {sum(tag in text for tag in ("blue hair", "red eyes", "smile")) for text in texts} >= {1, 3}
    assert captions.wordings([]) == [""] * captions.WORDINGS


def seen(monkeypatch, trainer, *arguments, **settings):
    """The batches of a run."""
    from anigen.training.loop import TrainingLoop

    inputs, batches = TrainingLoop._inputs, []
    monkeypatch.setattr(
        TrainingLoop, "_inputs", lambda module, batch, steps: batches.append(batch) or inputs(module, batch, steps)
    )
    trainer(*arguments, **settings)
    return {name: torch.cat([batch[name] for batch in batches[1:]]) for name in batches[0]}


def colours_in(batch):
    return Counter(colour_of(picture.permute(1, 2, 0).numpy()) for picture in batch["images"])


@pytest.mark.slow
def test_balance_repeats_a_rare_tag_up_to_tenfold(monkeypatch):
    folder = swatches(red=40, green=8, blue=1)
    dataset = open_dataset(str(folder))
    for balance, expected in [(1, [10, 5, 1]), (0.5, [40**0.5, 5**0.5, 1])]:
        weights = mixing.weights(dataset, dataset.index.tag_names, balance)
        assert sorted(set(weights), reverse=True) == pytest.approx(expected)
    counts = colours_in(seen(monkeypatch, train, folder, "run", kimg=0.184, data__balance=1))
    assert counts["red"] == pytest.approx(82, abs=5) and counts["green"] == pytest.approx(82, abs=8)


@pytest.mark.parametrize("trainer", [train, train_gan, train_vqgan])
@pytest.mark.slow
def test_a_mix_keeps_its_shares_and_continues_exactly(monkeypatch, trainer):
    main, mix = swatches("main", red=30), f"{swatches('a,b', green=2)}:0.25,{swatches('c', blue=8)}:0.5"
    trainer(main, "parts", kimg=0.024, data__mix=mix)
    parts = trainer(main, "parts", kimg=0.08)
    with refused("cannot continue with data.mix="):
        trainer(main, "parts", kimg=1, data__mix="c:0.1")
    assert colours_in(seen(monkeypatch, trainer, main, "whole", kimg=0.08, data__mix=mix)) == {
        "red": 20,
        "green": 20,
        "blue": 40,
    }
    assert_same_training(parts, "whole")


def test_a_mix_keeps_tags_and_leaves_out_what_is_held_out(dataset, shots):
    main, clips = open_dataset(str(dataset)), open_dataset(str(shots))
    both = mixing.mixed(main, f"{shots}:0.5")
    assert both.kept.tolist() == [*range(40), *(clips.kept + 40)]
    assert [both.index.tags(i) for i in (39, 40, 279)] == [
        main.index.tags(39),
        clips.index.tags(0),
        clips.index.tags(239),
    ]
    assert [both.identity(i) for i in (39, 47)] == [main.identity(39), clips.identity(7)]
    for mix in ("a", "a:0.5,b:0.5", "a:0.0"):
        with pytest.raises(anigen.UserError, match="its share"):
            mixing.parse(mix)


def test_windows_and_their_labels():
    assert images.window((200, 100), (32, 32), Place(1, 0.5)) == (100, 0, 200, 100)
    assert images.window((128, 128), (32, 32), Place(0, 1, 2)) == (0, 64, 64, 128)
    native = images.window((128, 128), (32, 32), Place(0.5, 0, math.inf))
    assert native == (48, 0, 80, 32) and images.window((16, 16), (32, 32), Place(0, 0, 2)) == (0, 0, 16, 16)
    assert geometry.labels({}, (128, 128), (0, 0, 128, 128), (32, 32)) == [0] * 5
    assert geometry.labels({}, (128, 128), native, (32, 32)) == geometry.of_view(0.5, 0, 4) == [0, -1.5, 2, 2, 0]
    assert geometry.labels({"original_size": [64, 90]}, (128, 128), native, (32, 32))[4] == 1  # it was enlarged twice
    zooms = Counter(place.zoom for place in next(Sampler(10, 1000, 0).places(math.inf)))
    assert set(zooms) == {1, math.inf} and zooms[1] == pytest.approx(250, abs=50)


@pytest.mark.slow
def test_told_the_geometry_a_model_trained_on_patches_draws_whole_pictures():
    picture = Image.new("RGB", (16, 16), COLOURS["red"])
    picture.paste(COLOURS["blue"], (8, 0, 16, 16))
    picture.save(write_files("halves", {"keep": ""}) / "0.png")
    settings = QUICK | {"zoom": "native", "kimg": 6, "model__mirror": False}
    model, whole = anigen.load(train("halves", "run", model__geometry=True, **settings)), np.asarray(picture.reduce(2))

    def errors(model, truth, **options):
        return np.abs(np.stack(model.sample(seeds=range(24), **options)).astype(int) - truth).mean((1, 2, 3))

    assert errors(model, whole).max() < 30 and errors(model, COLOURS["blue"], view=(1, 0.5, 2)).max() < 30
    assert (errors(anigen.load(train("halves", "plain", **settings)), whole) > 30).mean() > 0.25


@pytest.mark.slow
def test_a_plain_folder_is_not_cropped_before_its_random_crops(monkeypatch, dataset):
    picture = Image.new("RGB", (64, 16), COLOURS["green"])
    picture.paste(COLOURS["red"], (0, 0, 20, 16))
    picture.paste(COLOURS["blue"], (44, 0, 64, 16))
    picture.save(write_files("wide", {"keep": ""}) / "0.png")
    assert set(colours_in(seen(monkeypatch, train, "wide", "run", kimg=0.032, resolution=8, random_crop=True))) == set(
        COLOURS
    )
    with refused("zoom= needs pictures larger than 16x16"):
        train(dataset, "none", zoom=2)


def test_a_weight_of_one_is_the_plain_loss():
    errors, regions = torch.rand(2, 3, 4, 4), torch.rand(2, 1, 4, 4).round()
    assert denoising_loss(errors, 0, regions, 1) == denoising_loss(errors, 0) == errors.square().mean()
    one = torch.tensor([1.0, 0, 0, 0]).view(1, 1, 2, 2)
    assert denoising_loss(one.expand(1, 3, 2, 2), 0, one, 5) == 5 / 8


@pytest.mark.slow
def test_the_regions_follow_their_pictures_through_crops_and_warps(dataset, monkeypatch):
    crop(write_figures("art", range(8)), resolution=32)
    data = open_dataset("out", (16, 16))
    x1, y1, x2, y2 = data.record(0)["faces"][0]
    mask = geometry.mask(data.record(0), ["faces"], (0, 0, 16, 32), (16, 32))[0]
    assert mask.sum() == (16 - x1) * (y2 - y1) and mask[y1, x1] and x2 > 16

    examples, masks = DiffusionRecipe.examples, []

    def of_the_masks(recipe, batch):
        masks.extend(found := examples(recipe, batch | {"images": 255 * batch["regions"].expand(-1, 3, -1, -1)}))
        return found

    monkeypatch.setattr(DiffusionRecipe, "examples", of_the_masks)
    weighted = []
    monkeypatch.setattr(
        "anigen.diffusion.recipe.denoising_loss", lambda *given: weighted.append(given[2:]) or denoising_loss(*given)
    )
    train("out", "run", resolution=16, zoom=2, model__region_weight=3, model__regions="faces", model__augment=1)
    torch.testing.assert_close((masks[0][:, :1] + 1) / 2, masks[1].clamp(0, 1), atol=1e-4, rtol=0)
    assert 0.1 < masks[1].mean() < 0.9 and weighted[0][0] is masks[1] and weighted[0][1] == 3
    with refused("needs boxes.*no hands"):
        train(dataset, "none", model__region_weight=3)


def test_the_probe_tells_heeded_tags_from_ignored_ones():
    names = list(COLOURS) * 40
    pictures = (
        (torch.tensor([COLOURS[name] for name in names])[..., None, None] + torch.randn(120, 3, 8, 8) * 9)
        .clamp(0, 255)
        .byte()
    )
    tags = [[name, "solo"] for name in names]
    probe = Probe([colours(pictures)], tags)
    assert probe.real == probe([colours(pictures)], tags) == 1
    assert probe([colours(pictures[:1].expand(120, -1, -1, -1))], tags) == pytest.approx(1 / 3)
    assert probe([colours(pictures[:1])], [["solo"]]) is None  # every picture has it


@pytest.mark.slow
def test_evaluate_reports_adherence(extractor):
    run = train(swatches(red=25, blue=25), "run", kimg=2.4, **QUICK)
    command("evaluate", run=run, extractor=extractor, count=16, guidance=2)
    scores = json.loads(next((run / "evaluations").glob("*.json")).read_text())
    assert (scores["adherence"], scores["adherence_real"]) == (1, 1) and table(run / "metrics.csv")
    assert Path("run/export/README.md").exists()
