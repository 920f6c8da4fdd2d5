"""Starting from another model: keeping what it knew, and enlarging its pictures."""

import math
import shutil
from pathlib import Path

import pytest
import torch

import anigen
from anigen.data.metadata.tags import Vocabulary
from anigen.diffusion import weighting
from anigen.diffusion.diffusers_code import enlarging
from anigen.diffusion.model import DiffusionModel
from anigen.diffusion.process import Level
from tests.support.helpers import assert_same_training, command, refused, train, write_drawings
from tests.support.swatches import QUICK, colour_of, swatches


@pytest.mark.slow
def test_old_tags_survive_new_pictures_that_lack_them(brief_previews):
    settings = QUICK | {"model__widths": "[16]", "model__attention": "[false]", "model__guide": 0}
    base, new = train(swatches("old", red=8, blue=8), "base", kimg=1.6, **settings), swatches("new", green=4)

    def colours(name, **more):
        model = anigen.load(train(new, name, init=base, kimg=0.64, **settings, **more))
        prompts = ["red hair", "blue hair", "green hair"]
        return list(map(colour_of, model.sample(prompts, 0, steps=6, guidance=1.5, batch=3)))

    assert colours("kept") == ["red", "blue", "green"]
    assert colours("erased", model__replay=0) == ["green"] * 3


@pytest.mark.slow
def test_a_fine_tune_keeps_the_bases_guide_and_continues_exactly_without_the_base(trained, brief_previews, monkeypatch):
    monkeypatch.setattr("anigen.diffusion.replay._PERIOD", 3)
    base = shutil.copy(trained / "export/model.safetensors", "base.safetensors")
    data, settings = write_drawings(Path("new"), 4, 100, False), {"init": base, "trigger": "mine"}
    whole = train(data, "whole", kimg=0.04, batch=4, **settings)
    train(data, "parts", kimg=0.016, batch=4, **settings)
    shutil.move(base, "elsewhere")
    command("train", run="parts", kimg=0.04, trainer__accelerator="cpu")
    assert_same_training("parts", whole)
    torch.testing.assert_close(*(anigen.load(run).guide.unet.state_dict() for run in (whole, trained)), rtol=0, atol=0)
    assert len({anigen.load(run).sample("blue hair", steps=3)[0].tobytes() for run in (whole, trained)}) == 1


@pytest.mark.parametrize(
    ("prompts", "expected"),
    [
        (["old"], [11 + 2 * 1 + 0.5 * -90]),
        (["old, mine"], [8 + 2 * 1 + 0.5 * -90]),
        (["old, mine, new"], [14 + 2 * 8 + 0.5 * -93]),
        (["old", "old, mine, new", "old, mine"], [-32, -16.5, -35]),
    ],
)
def test_the_base_draws_and_guides_whatever_it_knows(trained, prompts, expected):
    config = anigen.load(trained).config.model_copy(
        update={"triggers": ["mine"], "guide_follows": "nothing", "kept_tags": 1}
    )
    model = DiffusionModel(config, (16, 16), Vocabulary(dict.fromkeys(["old", "mine", "new"], 1)))
    networks = [  # the trained one, the guide and the base, whose x̂ is a constant plus each tag's effect
        lambda z, t, tags, labels, constant=constant, effects=effects: (
            -(constant + tags @ torch.tensor(effects)).view_as(z)
        )
        for constant, effects in ((0, [2.0, 6, 6]), (100, [1.0, 0, 0]), (10, [1.0, 0, 0]))
    ]
    settings = model.parse_options({"guidance": 3, "autoguidance": 1.5})
    denoise = model._guided(networks, list(map(model.parse, prompts)), [], settings)
    assert denoise(torch.zeros(len(prompts), 1, 1, 1), Level(0, 0, 1, 1)).flatten().tolist() == expected


@pytest.mark.parametrize(("prompt", "trigger"), [("(glasses:2), smile", 2), ("smile", 0)])
def test_guidance_acts_within_a_triggers_style(trained, prompt, trigger):
    model, seen = anigen.load(trained), []
    model.config = model.config.model_copy(update={"triggers": ["glasses"], "guide_follows": "nothing"})
    columns = [model.tags.index(tag) for tag in ("glasses", "smile")]
    for network in (model.denoiser, model.guide):
        network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[2][:, columns].tolist()))
    model.sample(prompt, steps=1)
    assert seen == [[trigger, 1], [trigger, 0], *[[0, 1]] * (2 if trigger else 1)]


def test_a_trigger_is_found_in_free_text_as_a_whole_phrase():
    assert weighting.parted_text(["a girl in My Style", "inky"], ["my style", "ink"]) == (
        ["my style"],
        ["a girl in , inky"],
    )


def test_replay_needs_a_base(dataset):
    with refused("model.replay= is for fine-tuning"):
        train(dataset, "new", model__replay=1)


@pytest.mark.parametrize("size", [(8, 6), (12, 7)])
def test_resampling_keeps_a_flat_colour_and_leaves_noise_white(size):
    torch.testing.assert_close(enlarging.resampled(torch.ones(1, 1, 16, 12), size), torch.ones(1, 1, *size))
    matrix = enlarging.resampled(torch.eye(192).view(192, 1, 16, 12), size).flatten(1)
    torch.testing.assert_close(matrix.T @ matrix, torch.eye(math.prod(size)) * math.prod(size) / 192)


@pytest.mark.parametrize("prediction", ["v", "epsilon"])
def test_a_perfect_small_denoiser_is_perfect_for_its_pictures_enlarged(prediction):
    small_x, log_snr = torch.randn(3, 2, 4, 6), torch.tensor([-4.0, 0, 3])

    def scales(log_snr):
        return (each.sigmoid().sqrt().view(-1, 1, 1, 1) for each in (log_snr, -log_snr))

    def target(z, x, log_snr):
        alpha, sigma = scales(log_snr)
        noise = (z - alpha * x) / sigma
        return alpha * noise - sigma * x if prediction == "v" else noise

    x, (alpha, sigma) = enlarging.resampled(small_x, (6, 9)), scales(log_snr)
    z = alpha * x + sigma * torch.randn_like(x)
    output, _ = enlarging.enlarged(
        lambda inner: target(inner, small_x, log_snr + 2 * math.log(1.5)), z, log_snr, 1.5, torch.zeros(()), prediction
    )
    torch.testing.assert_close(output, target(z, x, log_snr), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_higher_resolution_starts_from_the_parents_prediction_enlarged(dataset, trained, brief_previews):
    still = {"model__lr": 1e-9, "kimg": 0.002, "batch": 2}
    once = train(dataset, "once", init=trained, resolution=24, **still)
    parent, child = anigen.load(trained), anigen.load(train(dataset, "twice", init=once, resolution=48, **still))
    small = torch.randn(1, 3, 16, 16)
    inputs = torch.tensor([500]), parent.conditions([["smile"]]), torch.zeros(1, 11)
    ours, theirs = child.process.level(500), parent.process.level(500)
    z = enlarging.resampled(small, (48, 48)) * ours.alpha / theirs.alpha
    for name in ("denoiser", "guide"):
        expected = parent.process.denoised(getattr(parent, name)(small, *inputs), small, theirs)
        found = child.process.denoised(getattr(child, name)(z, *inputs), z, ours)
        torch.testing.assert_close(found, enlarging.resampled(expected, (48, 48)), atol=1e-4, rtol=0)


def test_a_higher_resolution_trains_the_new_unet_before_the_inherited_one(dataset, trained, brief_previews):
    parent, child = anigen.load(trained), anigen.load(train(dataset, "run", init=trained, resolution=24, kimg=0.032))
    moved = (child.denoiser.unet.conv_out.weight - parent.denoiser.unet.conv_out.weight).abs().max()
    assert 0 < moved < 0.01 * child.denoiser.details[0].unet.conv_out.weight.abs().max()
