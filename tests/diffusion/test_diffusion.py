import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from diffusers import DDPMScheduler

import anigen
from anigen.data.imaging.tensors import to_float
from anigen.data.loading.opening import open_dataset
from anigen.data.metadata.tags import Vocabulary
from anigen.data.synthetic import HAIR_COLOURS
from anigen.diffusion import augment, config, guidance, sampling
from anigen.diffusion.model import DiffusionModel
from anigen.diffusion.process import NoiseProcess, cosine_log_snr, training_timesteps
from anigen.training.step import tracing
from tests.support.helpers import ROOT, assert_same_training, command, table, train, write_drawings


def test_the_schedule_and_targets_are_diffusers():
    theirs = DDPMScheduler(beta_schedule="squaredcos_cap_v2")
    x, noise, levels = torch.rand(3, 3, 4, 4), torch.randn(3, 3, 4, 4), torch.tensor([0, 400, 990])
    for kind, expected in [("v", theirs.get_velocity(x, noise, levels)), ("epsilon", noise)]:
        process = NoiseProcess(cosine_log_snr(0).float(), kind)
        z, target = process.diffuse(x, noise, levels)
        torch.testing.assert_close((z, target), (theirs.add_noise(x, noise, levels), expected))
        for i, level in enumerate(map(process.level, levels.tolist())):
            torch.testing.assert_close(process.denoised(target[i], z[i], level), x[i], atol=1e-4, rtol=0)


def test_training_levels_are_uniform_or_centred_where_asked():
    place = (torch.arange(1000) + 0.5) / 1000
    assert training_timesteps(place, 0, 1).tolist() == list(range(1000))
    assert cosine_log_snr(0)[training_timesteps(place, 2, 0.7)].median() == pytest.approx(2, abs=0.1)
    assert training_timesteps(torch.tensor([0.0, 1.0]), 1, 0.8).tolist() == [0, 999]


@pytest.mark.parametrize("steps", [1, 7, 20, 1000])
def test_sampling_levels_are_distinct_and_start_at_the_noisiest(steps):
    process = NoiseProcess(-12 + (950.5 - torch.arange(1000)) / 100, "v")  # λ is below -12 after timestep 950
    levels = [level.timestep for level in process.sampling_levels(steps)]
    assert len(set(levels)) == steps and levels[0] == max(950, steps - 1) and min(levels) >= 0


@pytest.mark.parametrize("solver", sampling.SOLVERS)
def test_each_solver_recovers_a_gaussian_from_its_exact_denoiser(solver):
    mean, std = 0.2, 0.2
    levels = NoiseProcess(cosine_log_snr(0), "v").sampling_levels(100)

    def denoise(z, level):
        alpha, sigma = level.alpha, level.sigma
        return mean + alpha * std**2 * (z - alpha * mean) / ((alpha * std) ** 2 + sigma**2)

    torch.manual_seed(0)
    x = sampling.solve(denoise, lambda: torch.randn(1, 3, 100, 100), levels, solver)
    assert (x.mean().item(), x.std().item()) == pytest.approx((mean, std), abs=0.012)


def test_guidance_extrapolates_from_the_second_half_of_the_batch_through_the_first():
    pair = guidance.classifier_free(lambda z, _: z + torch.tensor([1.0, 0.25]))
    denoise, process = guidance.guided(lambda z, _: z + 1, pair, [3], (1, 10)), NoiseProcess(cosine_log_snr(0), "v")
    assert [denoise(torch.zeros(1), process.level(t)).item() for t in (100, 700, 990)] == [1, 2.5, 1]


def test_augmentation_follows_its_labels():
    x, labels = torch.rand(3, 3, 8, 12) * 2 - 1, torch.zeros(3, augment.LABELS)
    labels[1, 0] = 1
    labels[2, 3] = math.pi / 0.2  # half a turn
    expected = torch.stack([x[0], x[1].flip(2), x[2].flip(1, 2)])
    torch.testing.assert_close(augment.warped(augment.mirrored(x, labels), labels), expected, atol=1e-4, rtol=0)
    sampled = augment.sample_labels(20_000, True, 0.3, torch.device("cpu"))
    assert sampled[:, :2].mean(0).tolist() == pytest.approx([0.5, 0.3], abs=0.02)
    assert not sampled[sampled[:, 1] == 0, 2:].any()


def test_fewer_pictures_get_a_shorter_run_and_more_regularisation():
    few, some, many = (config.defaults("base", (64, 64), count) for count in (1000, 5000, 500_000))
    assert few.kimg < some.kimg < many.kimg
    assert few.model["augment"] > some.model["augment"] > many.model["augment"] == many.model["dropout"] == 0


@pytest.mark.parametrize("resolution", [(33, 33), (100, 60), (256, 256)])
@pytest.mark.slow
def test_any_resolution_trains_and_samples(dataset, brief_previews, resolution):
    settings = {"model__widths": None, "model__attention": None, "batch": 1, "kimg": 0.001}
    run = train(dataset, "run", resolution="{}x{}".format(*resolution), **settings)
    assert anigen.load(run).sample(steps=1, batch=1)[0].size == resolution


@pytest.mark.slow
def test_only_an_untrained_networks_preview_is_cut_short(dataset, trained, monkeypatch):
    steps, generate = [], DiffusionModel.generate

    def recorded(model, seeds, tags, options):
        steps.append(options.get("steps"))
        return generate(model, seeds, tags, options)

    monkeypatch.setattr(DiffusionModel, "generate", recorded)
    train(dataset, "new")
    train(dataset, "tuned", init=trained)
    assert steps == [1, None, None, None]


@pytest.mark.slow
def test_anime_elite_is_the_published_network(dataset, brief_previews):
    """It trains narrowed, since saving 65M parameters is slow. Counting them needs no weights."""
    run = Path("run")
    small = {"resolution": 8, "batch": 1, "kimg": 0.001, "logger": "none", "model__widths": "[16,16,16,16]"}
    command("train", experiment="anime_elite", data__path=dataset, run=run, trainer__accelerator="cpu", **small)
    widths = yaml.safe_load((ROOT / "conf/experiment/anime_elite.yaml").read_text())["model"]["widths"]
    published = anigen.load(run).config.model_copy(update={"widths": widths})
    with torch.device("meta"):
        denoiser = DiffusionModel(published, (96, 96), Vocabulary({str(i): 1 for i in range(512)})).denoiser
    assert round(sum(weight.numel() for weight in denoiser.unet.parameters()) / 1e6, 2) == 65.66
    assert [tuple(weight.shape) for weight in denoiser.conditioner.parameters()][::2] == [(512, 512), (1024, 512)]
    assert denoiser.unet.config.norm_num_groups == 32


@pytest.mark.slow
def test_the_compiled_step_agrees_with_the_eager_one(dataset, monkeypatch):
    monkeypatch.setitem(tracing.compile_with_gradients.__kwdefaults__, "backend", "eager")
    settings = {"kimg": 0.032, "model__dropout": 0, "model__widths": "[16]", "model__attention": "[true]"}
    eager, compiled = (train(dataset, f"run-{on}", trainer__compile=on, **settings) for on in (False, True))
    losses = [[float(row["loss"]) for row in table(run / "metrics.csv") if row["loss"]] for run in (eager, compiled)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert "compiled" in (compiled / "train.log").read_text()
    assert_same_training(eager, compiled, tolerance=2e-3)


def test_the_loss_curve_is_pinned(trained):
    losses = [float(row["loss"]) for row in table(trained / "metrics.csv") if row["loss"]]
    assert losses == pytest.approx([0.7865, 0.7549, 0.7507, 0.7095], rel=0.005)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    write_drawings(folder / "pictures", 400, resolution=16)
    settings = {"resolution": 16, "batch": 32, "kimg": 24, "model__warmup_steps": 20, "model__lr": 0.01}
    return anigen.load(train(folder / "pictures", folder / "run", model__widths="[32,32]", **settings), device="cpu")


def hair(pictures):
    """The mean colour of the crown of each head."""
    return np.stack(pictures)[:, 2:5, 6:10].mean((1, 2))


@pytest.mark.slow
def test_it_denoises_unseen_drawings_better_than_shrinking_each_pixel_to_its_mean(learned):
    def drawings(name, count, first):
        dataset = open_dataset(str(write_drawings(Path(name), count, first, resolution=16)), (16, 16))
        x = to_float(torch.from_numpy(dataset.read(range(count))[0]).permute(0, 3, 1, 2))
        return x, learned.vocabulary.encode([dataset.index.tags(i) for i in range(count)])

    (seen, _), (x, tags) = drawings("seen", 400, 0), drawings("unseen", 64, 1000)
    level = learned.process.level(200)
    alpha, sigma = level.alpha, level.sigma
    z = alpha * x + sigma * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    mean, variance = seen.mean(0), seen.var(0)
    shrunk = mean + (z - alpha * mean) * alpha * variance / (alpha**2 * variance + sigma**2)
    output = learned.denoiser(z, torch.full((64,), 200), torch.tensor(tags).float(), torch.zeros(64, augment.LABELS))
    ours = learned.process.denoised(output, z, level)
    assert (ours - x).square().mean() < 0.7 * (shrunk - x).square().mean()


@pytest.mark.parametrize("weight", [None, 5])
@pytest.mark.slow
def test_samples_have_the_prompted_hair_in_full_colour(learned, weight):
    options = {"guidance": weight} if weight else {}
    palette = np.array(list(HAIR_COLOURS.values()))
    for name in ("blue", "red", "green", "blonde"):
        colours = hair(learned.sample(f"{name} hair", seeds="0-7", **options))
        nearest = np.linalg.norm(colours[:, None] - palette, axis=2).argmin(1)
        assert (nearest == list(HAIR_COLOURS).index(name)).sum() >= 7, name
        assert np.ptp(colours, axis=1).mean() > 0.75 * np.ptp(HAIR_COLOURS[name]), name


@pytest.mark.slow
def test_a_run_that_memorises_says_so(capsys):
    pictures = write_drawings(Path("few"), 12, resolution=8)
    settings = {"model__augment": 0, "model__dropout": 0, "model__lr": 0.01, "model__widths": "[32,32]"}
    train(pictures, "run", resolution=8, batch=24, kimg=12, **settings)
    assert "The model is memorising" in capsys.readouterr().err


@pytest.mark.slow
def test_a_negative_prompt_steers_away(learned):
    redness = [
        (hair(learned.sample(seeds="0-15", **options)) @ [1, -0.5, -0.5]).mean()
        for options in ({}, {"negative": "red hair"})
    ]
    assert redness[1] < redness[0] - 20


@pytest.mark.slow
def test_guidance_acts_only_inside_its_interval(learned):
    def draw(**options):
        return np.asarray(learned.sample("blue hair", **options)[0])

    assert np.array_equal(draw(guidance=5, interval=(1e5, 1e6)), draw(guidance=1, autoguidance=1))
    for a, b in itertools.combinations([draw(guidance=1), draw(interval=(1, 3)), draw(interval=(0, 1e6))], 2):
        assert not np.array_equal(a, b)


@pytest.mark.parametrize("solver", sampling.SOLVERS)
@pytest.mark.slow
def test_a_seed_gives_the_same_picture_whatever_the_batch(learned, solver):
    many = np.stack(learned.sample("red eyes", seeds="0-9", solver=solver))
    assert np.array_equal(learned.sample("red eyes", seeds=6, solver=solver)[0], many[6])
    assert np.abs(np.stack(learned.sample("red eyes", "0-9", solver=solver, batch=7)).astype(int) - many).max() <= 1
    assert not np.array_equal(many[0], many[1])
