"""The discriminator on a frozen network's features."""

import json
import shutil
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import anigen
from anigen.pretrained.backbone import Backbone
from anigen.runtime.errors import UserError
from anigen.stylegan import projected, viewing
from anigen.stylegan.recipe import StyleGanRecipe
from anigen.training.step import tracing
from tests.support.backbones import PROJECTED, write_backbone
from tests.support.helpers import assert_same_training, command, progress, refused, table, train_gan

UNCHANGED = {"brightness": 0.5, "saturation": 0.5, "contrast": 0.5, "dy": 0.5, "dx": 0.5, "hole_y": -1, "hole_x": -1}


@pytest.fixture(scope="module")
def alone(backbone):
    return PROJECTED | {"model__backbone": backbone, "model__pixel": 0, "model__path_weight": 0}


@pytest.fixture(scope="module")
def run(dataset, alone, tmp_path_factory):
    return train_gan(dataset, tmp_path_factory.mktemp("projected") / "run", model__conditional=True, **alone)


@pytest.mark.slow
def test_the_folded_backbone_gives_timms_features_and_has_nothing_to_train_or_save():
    network, pictures = write_backbone(Path("backbone")), torch.rand(2, 3, 64, 96)
    mean, std = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.25, 0.3]])[:, :, None, None]
    expected = network.forward_intermediates((pictures - mean) / std, indices=4, intermediates_only=True)
    backbone = Backbone("backbone", "backbone").train()
    torch.testing.assert_close([x.permute(0, 3, 1, 2) for x in backbone(2 * pictures - 1)], expected, rtol=0, atol=1e-3)
    assert [x.shape[2] for x in expected] == [16, 8, 4, 2] and backbone.widths == [x.shape[1] for x in expected]
    assert not backbone.state_dict() and not list(backbone.parameters())


def seen(pictures, shape=(16, 32), **changes):
    return viewing.augmented(pictures, torch.tensor([list((UNCHANGED | changes).values())]), shape)


def test_each_augmentation_and_resizing_give_known_pictures():
    x = torch.randn(1, 3, 16, 32)
    holed = x.clone()
    holed[..., 6:10, :3] = 0
    torch.testing.assert_close(seen(x), x)
    torch.testing.assert_close(seen(x, brightness=1), x + 0.5)
    torch.testing.assert_close(seen(x, saturation=0), x.mean(1, keepdim=True).expand_as(x))
    torch.testing.assert_close(seen(x, contrast=0), (x + x.mean()) / 2)
    torch.testing.assert_close(seen(x, dy=1, dx=0), F.pad(x, (4, -4, -2, 2)))
    torch.testing.assert_close(seen(x, hole_y=0.5, hole_x=0), holed)
    for shape in ((32, 64), (8, 16)):
        resized = F.interpolate(x, shape, mode="bilinear", antialias=True)
        torch.testing.assert_close(seen(x, shape)[..., 1:-1, 1:-1], resized[..., 1:-1, 1:-1])


@pytest.mark.parametrize("traced", [False, True])
def test_batch_norm_takes_each_group_alone(monkeypatch, traced):
    monkeypatch.setattr(tracing, "active", lambda: traced)
    x, (gain, bias) = torch.randn(6, 4, 5, 3), torch.randn(2, 3)
    groups = [F.batch_norm(part.movedim(3, 1), None, None, gain, bias, training=True) for part in x.split(2)]
    torch.testing.assert_close(projected.batch_norm(x, gain, bias, 2), torch.cat(groups).movedim(1, 3))


def test_neither_large_features_nor_large_filters_change_a_logit():
    network = projected.ProjectedDiscriminator([8] * 4, 2, tags=0).requires_grad_(False)
    features, none = [torch.randn(2, side, side, 8) for side in (64, 32, 16, 8)], torch.zeros(2, 0)
    before = network(features, none, 2)
    features[1][0] *= 100
    network.heads[2].out *= 100
    assert before.shape == (2, 4 * 5 * 5)
    torch.testing.assert_close(network(features, none, 2), before, rtol=0, atol=1e-3)


def test_the_losses_of_discriminators_whose_logit_is_the_mean_pixel():
    fakes, reals = torch.tensor([[-3, -1, 0.5, 2], [1, 0, 0, 0]]).view(2, 1, 1, 2, 2)
    recipe = mock.Mock(
        config=mock.Mock(pixel=3, projected=0.5),
        _fakes=lambda _: (fakes, torch.zeros(1, 1, 1)),
        _reals=lambda _: reals,
        _logits=lambda x, *_: x.mean((1, 2, 3)),
        _patch_logits=lambda x, *_: x.mean(3).flatten(1),  # -2 and 1.25; 0.5 and 0
    )
    batch, fake, real = defaultdict(lambda: torch.zeros(1)), torch.tensor(-0.375), torch.tensor(0.25)
    overshoot = (2**2 + 1**2) / 4
    expected = 3 * F.softplus(-fake) + 0.5 * (10 * overshoot - fake)
    torch.testing.assert_close(StyleGanRecipe.generator_loss(recipe, batch)[0], expected)
    expected = F.softplus(fake) + F.softplus(-real) + (0 + 2.25) / 2 + (0.5 + 1) / 2
    torch.testing.assert_close(StyleGanRecipe.discriminator_loss(recipe, batch)[0], expected)


@pytest.mark.slow
def test_a_run_trains_only_its_own_weights_and_continues_exactly(dataset, alone, run):
    train_gan(dataset, "parts", model__conditional=True, kimg=0.008, **alone)
    assert_same_training(train_gan(dataset, "parts", **alone), run)
    model, (_, heads) = anigen.load(run), progress(run)["steps"]
    assert model.discriminator is None and not any("viewer" in name for name in progress(run)["weights"])
    (moments,) = heads["optimizers"]
    assert len(moments) == len(list(model.projected.parameters()))
    assert all(state["exp_avg_sq"].any() for state in moments.values())
    assert model.config.backbone == alone["model__backbone"].name


@pytest.mark.slow
def test_splitting_the_batch_or_tracing_leaves_the_gradients(dataset, alone, monkeypatch):
    """After one step, Adam's first moments are the gradients."""

    def gradients(name, **settings):
        steps = progress(train_gan(dataset, name, kimg=0.008, model__lr=1e-9, **alone, **settings))["steps"]
        return [torch.cat([each["exp_avg"].flatten() for each in step["optimizers"][0].values()]) for step in steps]

    monkeypatch.setattr(torch, "compile", lambda graph, **_: graph)
    parts = gradients("parts", trainer__accumulate=2, trainer__compile=True)
    for ours, whole in zip(parts, gradients("whole"), strict=True):
        assert (ours - whole).norm() < 1e-2 * whole.norm()


@pytest.mark.slow
def test_ranking_needs_no_pixel_discriminator_and_ignores_the_batch(dataset, alone, run):
    model, pictures = anigen.load(run), torch.randint(256, (8, 3, 16, 16), dtype=torch.uint8)
    judge, tags = model.discriminator_features(pictures), torch.ones(8, len(model.tags))
    for among, single in zip(judge(pictures, tags), judge(pictures[5:6], tags[:1]), strict=True):
        torch.testing.assert_close(among[5:6], single, rtol=0, atol=1e-3)
    pruned = train_gan(dataset, "run", prune="rounds", prune__rounds=1, prune__every_kimg=0.008, **alone)
    assert len(table(pruned / "pruning" / "decisions.csv")) == 1


@pytest.mark.slow
def test_editing_needs_neither_the_pixel_discriminator_nor_the_backbone(dataset, run):
    shutil.copytree(run / "export", "shared/export")
    command("directions", run="shared", data=dataset, tag="blue hair", name="blue", steps=2)
    assert anigen.load("shared").sample(edit="blue:3")[0] != anigen.load("shared").sample()[0]


@pytest.mark.slow
def test_init_keeps_the_heads_and_may_add_the_other_discriminator(dataset, backbone, run):
    settings = {"model__backbone": backbone, "model__backbone_side": 64, "model__head_lr": 1e-9, "kimg": 0.008}
    grown = train_gan(dataset, "run", init=run, resolution=32, model__widths=None, model__pixel=1, **settings)
    before, after = map(anigen.load, (run, grown))
    torch.testing.assert_close(after.projected.state_dict(), before.projected.state_dict())
    assert after.config.d_widths == [16, 16, 8, 8] and not after.config.coarse_rgb


@pytest.mark.slow
def test_another_backbone_is_refused(dataset, alone, run):
    write_backbone(Path("other"), seed=1)
    with refused("not the network on whose features"):
        train_gan(dataset, "run", init=run, **alone | {"model__backbone": "other"})
    shutil.copytree("other", "transformer")
    Path("transformer/config.json").write_text(json.dumps({"model_type": "dinov2"}))
    with pytest.raises(UserError, match="not one of timm's EfficientNets"):
        Backbone("transformer", "backbone")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model__pixel": 0}, "leaves no discriminator"),
        ({"model__backbone": "folder"}, "model.backbone has no effect with model.projected=0"),
        ({"model__projected": 1, "model__pixel": 0, "model__r1_gamma": 1}, "model.r1_gamma has no effect"),
        ({"model__projected": 1, "model__backbone": "nowhere"}, "nowhere/config.json is not a file"),
    ],
)
def test_mistakes(dataset, settings, message):
    with refused(message):
        train_gan(dataset, "run", **settings)
    assert not Path("run").exists()
