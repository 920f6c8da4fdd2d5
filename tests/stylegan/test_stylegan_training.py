"""Training a StyleGAN through train.py."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import anigen
from anigen.data.loading.opening import open_dataset
from anigen.stylegan import health
from anigen.training.step.fast_step import FastStep
from tests.support.helpers import (
    GAN,
    assert_same_training,
    command,
    progress,
    refused,
    start_training,
    table,
    train_gan,
    write_drawings,
)

PHASES = "g_loss", "path_loss", "d_loss", "r1_loss"
# Augmentation rises at once, and every phase runs within two steps.
BUSY = {"model__ada_target": 1e-6, "model__ada_kimg": 0.1, "model__r1_interval": 2, "model__path_interval": 2}


@pytest.fixture
def augmented(monkeypatch):
    """Runs start with augmentation well on."""
    from anigen.stylegan.recipe import StyleGanRecipe

    phases = StyleGanRecipe.phases
    monkeypatch.setattr(StyleGanRecipe, "phases", lambda self: (self.p.fill_(0.5), phases(self))[1])


def column(run, name):
    return [float(row[name]) for row in table(Path(run, "metrics.csv")) if row[name]]


def test_lazy_phases_run_at_their_intervals_and_share_their_networks_optimiser(gan):
    steps = [step["optimizers"][0][0]["step"] for step in progress(gan)["steps"]]
    assert steps == [20 + 5, 20 + 5, 20 + 2, 20 + 2]
    assert [len(column(gan, name)) for name in (*PHASES, "ada_p")] == [5, 5, 5, 2, 5]


def test_the_first_losses_are_pinned(gan):
    assert [column(gan, name)[0] for name in PHASES] == pytest.approx([1.390, 13.58, 1.201, 0.0485], rel=0.02)


@pytest.mark.slow
def test_a_larger_budget_extends_a_run_exactly(dataset):
    settings = {**BUSY, "model__conditional": True, "model__ada_target": 0.01}
    train_gan(dataset, "parts", kimg=0.104, **settings)
    parts, whole = (train_gan(dataset, run, kimg=0.24, **settings) for run in ("parts", "whole"))
    assert_same_training(parts, whole)
    assert max(column(whole, "ada_p")) > 0 and progress(whole)["weights"]["path_mean"] > 0


@pytest.mark.slow
def test_two_processes_and_accumulation_match_one(dataset):
    settings = {**GAN, **BUSY, "batch": 8, "kimg": 0.032, "model__lr": 1e-4}
    with start_training(dataset, "two", trainer__devices=2, **settings) as process:
        output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    one, parts = train_gan(dataset, "one", **settings), train_gan(dataset, "parts", trainer__accumulate=2, **settings)
    for other in ("two", parts):
        assert [column(other, name)[0] for name in PHASES] == pytest.approx([column(one, n)[0] for n in PHASES], 1e-3)
        for name in ("p", "real_sign", "path_mean", "generator.w_avg"):
            torch.testing.assert_close(progress(other)["weights"][name], progress(one)["weights"][name])


def gradients_of(monkeypatch, *arguments, **settings):
    """Of each phase's first step."""
    update, found = FastStep._update, {}

    def record(step):
        found.setdefault(step.phase.name, [mean.clone() for mean in step._means()])

    monkeypatch.setattr(FastStep, "_update", record)
    train_gan(*arguments, kimg=0.008, **settings)
    monkeypatch.setattr(FastStep, "_update", update)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "precision"), [("inductor", "fp32"), ("aot_eager", "bf16")])
def test_the_compiled_phases_give_the_eager_gradients(dataset, monkeypatch, augmented, backend, precision):
    """Compiling takes a minute a phase, so only R1 is, which differentiates twice. The rest run as traced."""
    phases, compile_ = iter(PHASES), torch.compile

    def compiled_or_traced(graph, **options):
        return compile_(graph, **options | {"backend": backend}) if next(phases) == "r1_loss" else graph

    monkeypatch.setattr(torch, "compile", compiled_or_traced)
    settings = {
        "resolution": 8,
        "model__widths": "[8,8]",
        "model__conditional": True,
        "model__d_mapping_layers": 1,
        "model__clamp": 2,
    }
    eager = gradients_of(monkeypatch, dataset, "eager", **settings)
    compiled = gradients_of(
        monkeypatch, dataset, "compiled", trainer__compile=True, trainer__precision=precision, **settings
    )
    assert tuple(eager) == PHASES and not list(phases)
    for name in PHASES:
        ours, theirs = (torch.cat([each.flatten() for each in found[name]]) for found in (compiled, eager))
        assert (ours - theirs).norm() < (1e-3 if precision == "fp32" else 0.2) * theirs.norm()


@pytest.mark.slow
def test_rehearsing_for_graphs_leaves_no_trace(dataset, gan, monkeypatch):
    """Without a card, the warm-up runs as usual and a "replay" calls the function."""
    from anigen.training.step.fast_step import StepMode

    monkeypatch.setattr("anigen.training.running.choose_mode", lambda *_: StepMode(graphed=True))
    monkeypatch.setattr("anigen.runtime.graphs.warm_up", lambda function: function())
    monkeypatch.setattr("anigen.runtime.graphs.record", lambda *functions: functions)
    assert_same_training(train_gan(dataset, "run", kimg=0.16), gan)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"batch": 1, "kimg": 0.004},
        {"batch": 10, "kimg": 0.04},
        {"resolution": "16x32"},
        {"resolution": "24x16", "model__conditional": True},
        {"trainer__precision": "fp16", "model__clamp": 256},
    ],
    ids=str,
)
def test_awkward_settings_train_every_weight(dataset, augmented, settings):
    run = train_gan(dataset, "run", **{"kimg": 0.064, **settings})
    assert all(column(run, name)[0] > 0 for name in PHASES)
    for step in progress(run)["steps"]:
        assert all(0 < state["exp_avg_sq"].sum() < torch.inf for state in step["optimizers"][0].values())
    assert anigen.load(run).sample()[0].size == open_dataset(str(dataset), anigen.load(run).resolution).resolution


@pytest.mark.slow
def test_pictures_of_any_size_get_a_resolution_that_fits():
    command("pack", source=write_drawings(Path("pictures"), 4), out="data", resolution="20x27")
    assert anigen.load(train_gan("data", "run")).resolution == (20, 24)


@pytest.mark.slow
def test_augmentation_rises_at_the_published_rate_to_its_cap_and_warns(dataset, monkeypatch, capsys):
    from anigen.stylegan.recipe import StyleGanRecipe

    loss = StyleGanRecipe.discriminator_loss
    monkeypatch.setattr(StyleGanRecipe, "discriminator_loss", lambda *a: (loss(*a)[0], {"sign": torch.ones(())}))
    run = train_gan(dataset, "run", kimg=0.128, model__ada_kimg=0.1, model__ada_target=0.1)
    assert column(run, "ada_p") == pytest.approx([0.32, 0.64, 0.8, 0.8])
    assert "saturated at p=0.80" in capsys.readouterr().err
    monkeypatch.setattr(StyleGanRecipe, "discriminator_loss", lambda *a: (loss(*a)[0], {"sign": torch.zeros(())}))
    train_gan(dataset, "run", kimg=0.224, model__ada_target=0.1)
    assert column(run, "ada_p")[4:] == pytest.approx([0.48, 0.16, 0])


def test_collapse_is_warned_of(dataset, gan, caplog):
    model, pictures = anigen.load(gan), open_dataset(str(dataset))
    assert health.check_diversity(model, pictures, steps=5000) > 0.5 and not caplog.text
    model.generator.mapping.layers[0].weight.zero_()
    assert health.check_diversity(model, pictures, steps=5000) == 0 and "collapsed" in caplog.text


@pytest.mark.slow
def test_the_export_is_the_average_at_its_half_life(dataset):
    settings = {"model__ema_kimg": 0.008, "model__ema_ramp": 0}  # one step
    before = progress(train_gan(dataset, "run", kimg=0.016, **settings))["weights"]["model.generator.const"]
    live = progress(train_gan(dataset, "run", kimg=0.024))["weights"]
    generator = anigen.load("run", device="cpu").generator
    torch.testing.assert_close(generator.const, (before + live["generator.const"]) / 2)
    assert torch.equal(generator.w_avg, live["generator.w_avg"]) and generator.w_avg.any()


@pytest.mark.slow
def test_freeze_d_fixes_the_first_layers(dataset, gan):
    before = anigen.load(gan).discriminator.state_dict()
    after = anigen.load(train_gan(dataset, "run", init=gan, model__freeze_d=3)).discriminator.state_dict()
    fixed = {name.rpartition(".")[0] for name in before if torch.equal(before[name], after[name])}
    assert fixed == {"from_rgb", "blocks.0.conv0", "blocks.0.conv1"}


@pytest.mark.slow
def test_new_tags_leave_a_fine_tuned_models_pictures(dataset, tagged_gan):
    pictures = write_drawings(Path("pictures"), 8)
    (pictures / "000.txt").write_text("crown")
    before, after = map(anigen.load, (tagged_gan, train_gan(pictures, "run", init=tagged_gan, model__lr=1e-9)))
    assert after.tags == [*before.tags, "crown"]
    assert np.abs(np.int16(before.sample("blue hair")) - np.int16(after.sample("blue hair, crown"))).max() <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"init": True, "resolution": 24}, "resolution=24x24 does not fit init=, which draws at 16x16"),
        ({"init": True, "model__widths": "[8,8,8]"}, r"model.widths=\[8, 8, 8\] does not fit"),
        ({"init": True, "model__z_dim": 3}, "model.z_dim=3 does not fit"),
        ({"init": True, "model__freeze_d": 8}, "has 7 such layers"),
        ({"model__freeze_d": 2}, "random weights"),
        ({"resolution": 100, "model__widths": None}, "resolution=96x96"),
        ({"model__widths": "[8,8,8,8,8,8]"}, "multiples of 32"),
        ({"model__d_widths": "[8,8]"}, "one entry for each"),
        ({"trainer__gradient_checkpointing": True}, "trainer.accumulate"),
    ],
)
def test_training_mistakes(dataset, gan, settings, message):
    with refused(message):
        train_gan(dataset, "run", **settings | ({"init": gan} if "init" in settings else {}))
    assert not Path("run").exists()


def test_tags_and_families_are_not_mixed_up(gan):
    with refused("have no tags"):
        train_gan(write_drawings(Path("pictures"), 4, tags=False), "run", model__conditional=True)
    with refused("is a stylegan run"):
        command("train", model="diffusion", run=shutil.copytree(gan, "copy"))


@pytest.mark.slow
def test_it_learns_pictures_and_their_tags():
    """Discs anywhere, red or blue. Samples must lie nearer unseen discs than the mean picture does."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:8, :8]

    def disc(channel):
        centre = rng.uniform(2, 5, 2)
        inside = np.clip(2.5 - np.hypot(x - centre[0], y - centre[1]), 0, 1)
        return np.uint8(inside[..., None] * np.eye(3)[channel] * 255)

    Path("discs").mkdir()
    for i in range(256):
        Image.fromarray(disc(i % 2 * 2)).save(f"discs/{i}.png")
        Path(f"discs/{i}.txt").write_text(["red", "blue"][i % 2])
    settings = {
        "model__widths": "[32,16]",
        "model__conditional": True,
        "model__path_weight": None,
        "model__mixing": None,
    }
    model = anigen.load(train_gan("discs", "run", resolution=8, kimg=12, **settings))
    for tag, channel in (("red", 0), ("blue", 2)):
        unseen = np.float32([disc(channel) for _ in range(200)]).reshape(200, -1)
        samples = np.float32(model.sample(tag, range(200), batch=None)).reshape(200, -1)
        nearest = np.linalg.norm(unseen[:, None] - samples, axis=2)
        blur = np.linalg.norm(unseen - unseen.mean(0), axis=1)
        assert nearest.min(1).mean() < 0.6 * blur.mean()  # unseen pictures are covered
        assert np.median(nearest.min(0)) < blur.min()  # and samples are not strays
