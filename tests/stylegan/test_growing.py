"""Starting from a smaller model, or from one without tags."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import anigen
from anigen.data.metadata.tags import Vocabulary
from anigen.stylegan.config import Architecture
from anigen.stylegan.editing.assessor import Assessor
from anigen.stylegan.model import StyleGanModel
from tests.support import foreign_files
from tests.support.backbones import PROJECTED
from tests.support.helpers import progress, refused, train_gan

STILL = {"model__lr": 1e-9, "model__widths": None, "kimg": 0.008, "model__path_weight": 0}


def built(widths, resolution, tags="", **more):
    config = Architecture(widths=widths, d_widths=widths, z_dim=6, w_dim=10, clamp=None, **more)
    return StyleGanModel(config, resolution, Vocabulary(dict.fromkeys(tags, 1))).requires_grad_(False)


def trained(model):
    """No weight is left at the zero that it started from."""
    for weight in model.parameters():
        weight += 0.3 * torch.randn_like(weight)
    return model


def assert_enlarged(large, small):
    """Each doubling is bilinear. Only the border differs, which fades towards grey."""
    border = large.shape[2] // small.shape[2]
    while small.shape != large.shape:
        small = F.interpolate(small, scale_factor=2, mode="bilinear")
    inner = ..., slice(border, -border), slice(border, -border)
    torch.testing.assert_close(large[inner], small[inner], rtol=1e-4, atol=1e-4)


def drawn(model, tags=()):
    return model.generator(torch.stack([model.styles(seed, tags) for seed in range(2)]))


def test_a_model_that_grows_twice_draws_and_judges_as_it_did():
    torch.manual_seed(0)
    parent = trained(built([12, 8], (8, 16)))
    for widths, coarse_rgb, factor in (([12, 8, 6, 4], [1], 4), ([12, 8, 6, 4, 4], [1, 3], 2)):
        width, height = (factor * side for side in parent.resolution)
        grown = built(widths, (width, height), coarse_rgb=coarse_rgb)
        grown.initialise_from(parent)
        assert_enlarged(drawn(grown), drawn(parent))
        pictures, none = torch.randn(4, 3, height, width), torch.zeros(4, 0)
        before = parent.discriminator(F.avg_pool2d(pictures, factor), none, 4)
        torch.testing.assert_close(grown.discriminator(pictures, none, 4), before)
        parent = trained(grown)
    assert Assessor(grown)(pictures).shape == (4,)
    fixed = [each for layer in grown.discriminator.freezable() for each in layer.parameters()]
    assert {*map(id, grown.discriminator.coarse_rgb.parameters())} < {*map(id, fixed)}


def test_first_tags_change_no_output_and_can_be_learned():
    torch.manual_seed(0)
    heads = {"backbone_widths": [3, 3, 3, 3], "head_width": 2}
    parent, tagged = trained(built([12, 8], (8, 8), **heads)), built([12, 8], (8, 8), "abc", conditional=True, **heads)
    tagged.initialise_from(parent)
    torch.testing.assert_close(drawn(tagged, ["b"]), drawn(parent), rtol=1e-4, atol=1e-4)
    tagged.requires_grad_(True)
    tags, features = torch.eye(4)[:, :3], [torch.randn(4, side, side, 3) for side in (16, 8, 4, 2)]
    for name, x in (("discriminator", torch.randn(4, 3, 8, 8)), ("projected", features)):
        logits = getattr(tagged, name)(x, tags, 4)
        torch.testing.assert_close(logits, getattr(parent, name)(x, tags[:, :0], 4), rtol=1e-4, atol=1e-4)
        logits.sum().backward()
    assert tagged.discriminator.mapping.embed.weight.grad.all() and tagged.projected.heads[0].tag_weights.grad.all()


@pytest.mark.slow
def test_a_run_grows_and_gains_tags_and_then_trains_every_weight(dataset, gan):
    settings = {"init": gan, "resolution": 32, "model__conditional": True}
    parent, grown = anigen.load(gan), anigen.load(train_gan(dataset, "still", **settings, **STILL))
    assert grown.config.widths == grown.config.d_widths == [16, 16, 8, 8] and "blue hair" in grown.tags
    assert_enlarged(drawn(grown, ["blue hair"]), drawn(parent))
    run = train_gan(dataset, "run", kimg=0.024, model__widths="[16,16,8,4]", **settings)
    assert anigen.load(run).config.d_widths == [16, 16, 8, 4]
    for step in progress(run)["steps"]:
        assert all(state["exp_avg_sq"].any() for state in step["optimizers"][0].values())


@pytest.mark.slow
def test_an_import_grows_even_without_a_discriminator(dataset, backbone):
    parent = anigen.import_model(foreign_files.write_rosinality("a.pt", trainable=False), out="import")
    settings = {"init": "import", "size": None, "resolution": 32, "model__backbone": backbone}
    assert_enlarged(drawn(anigen.load(train_gan(dataset, "run", **settings, **PROJECTED, **STILL))), drawn(parent))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resolution": 8}, "or double both sides, as in 32x32"),
        ({"resolution": "32x16"}, "resolution=32x16 does not fit"),
        ({"resolution": 32}, r"which has \[16, 16, 8\] and needs 1 more"),
        ({"resolution": 32, "model__widths": None, "model__freeze_d": 2}, "first layers are new"),
    ],
)
def test_mistakes(dataset, gan, settings, message):
    with refused(message):
        train_gan(dataset, "run", init=gan, **settings)
    assert not Path("run").exists()
