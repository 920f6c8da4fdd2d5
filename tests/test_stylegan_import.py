"""`anigen import`. The expected numbers come from NVIDIA's own networks, given the same weights."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import anigen
from tests import foreign_files as files
from tests.helpers import MakesFolder, command, refused, train_gan

PLACES = [0, 1, 2, 3], [0, 1, 2, 0], [0, 5, 9, 15], [3, 15, 7, 0]
PIXELS, LOGITS = [-4.71518, -5.4932, 5.69826, 2.35641], [-1.2511, -1.25306, -0.1324, -1.5988]
TRUNCATED = [1.38657, 2.89029, 2.14502]


def imported(file, **settings):
    command("import_", str(file), **{"out": "run", **settings})
    return anigen.load("run", device="cpu")


def draws(model, tags=(), truncation=1):
    return model.generator(torch.stack([model.styles(seed, tags, truncation) for seed in range(4)]))


def near(values):
    return pytest.approx(values, abs=1e-4)


@pytest.mark.parametrize(
    "write",
    [
        lambda: files.write_nvidia("a.pkl", protocol=3),
        lambda: files.write_nvidia("ネットワーク epoch=1 [x].pkl", protocol=5),
        lambda: files.write_tensorflow("a.pkl", protocol=3),
        lambda: files.write_tensorflow("a.pkl", protocol=5, fmap_base=32),
        lambda: files.write_rosinality("a.pt"),
        lambda: files.write_rosinality("a.pt", _use_new_zipfile_serialization=False),
    ],
)
def test_each_format_gives_the_official_pictures_and_logits(write):
    model = imported(write())
    pictures = draws(model)
    assert pictures[PLACES].tolist() == near(PIXELS)
    assert model.discriminator(pictures, torch.zeros(4, 0), 4).tolist() == near(LOGITS)
    assert not Path("unpickled").exists() and "Imported from" in Path("run/export/README.md").read_text()


@pytest.mark.parametrize(
    "write", [files.write_nvidia, files.write_tensorflow, lambda path: files.write_rosinality(path, trainable=False)]
)
def test_truncation_uses_the_files_mean_style(write):
    assert draws(imported(write("a")), truncation=0.5)[0, :, 8, 8].tolist() == near(TRUNCATED)


def test_a_missing_mean_style_is_estimated():
    model = imported(files.write_rosinality("a.pt"))
    styles = model.generator.mapping(torch.randn(20_000, 6), torch.zeros(20_000, 0))
    assert (model.generator.w_avg - styles.mean(0)).norm() < 0.05 * styles.mean(0).norm()


def test_classes_become_tags_and_the_clamp_is_kept():
    model = imported(files.write_nvidia("a.pkl", files.generator(3), files.discriminator(3), clamp=2))
    pictures = draws(model, ["class 1"])
    assert pictures[PLACES].tolist() == near([0.0281, -1.5762, 2.39216, 2.69048])
    logits = model.discriminator(pictures, torch.eye(3)[[1] * 4], 4)
    assert logits.tolist() == near([-2.51333, -2.54002, -2.64979, -2.47249])
    with refused('prompt="class 0"'):
        command("sample", run="run", out="out")


def test_an_import_is_fine_tuned_whole(dataset):
    before = imported(files.write_tensorflow("a.pkl"))
    after = anigen.load(train_gan(dataset, "tuned", init="run", size=None, model__widths=None, model__lr=1e-9))
    weights = [dict(model.named_parameters()) for model in (before, after)]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)


def test_a_generator_alone_samples_but_cannot_be_trained(dataset):
    assert imported(files.write_rosinality("a.pt", trainable=False)).sample()[0].size == (16, 16)
    with refused("no discriminator"):
        train_gan(dataset, "tuned", init="run", size=None, model__widths=None)


class Wrapped:
    """A hostile pickle inside the bytes that torch's own pickles hand to a second, unguarded load."""

    def __reduce__(self):
        return torch.storage._load_from_bytes, (pickle.dumps(MakesFolder(), 2),)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(pickle.dumps({"G_ema": MakesFolder()})),
        lambda path: path.write_bytes(pickle.dumps({"G_ema": Wrapped()})),
        lambda path: torch.save({"g_ema": MakesFolder()}, path),
        lambda path: torch.save({"g_ema": MakesFolder()}, path, _use_new_zipfile_serialization=False),
    ],
)
def test_a_hostile_file_is_refused_and_not_run(write):
    write(Path("a.pkl"))
    with refused(r"would call \w+\.mkdir"):
        imported("a.pkl")
    assert sorted(path.name for path in Path().iterdir()) == ["a.pkl"]


def changed(changes):
    tensors = {name: tensor for name, tensor in (files.generator() | changes).items() if tensor is not None}
    return lambda path: files.write_nvidia(path, tensors)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (changed({"synthesis.input.freqs": torch.ones(4, 2)}), "a StyleGAN3"),
        (lambda path: files.write_tensorflow(path, version=3), "a StyleGAN 1"),
        (lambda path: torch.save({"g_running": {}}, path), "a StyleGAN 1"),
        (changed({"synthesis.b8.attention.weight": torch.ones(2)}), "unknown tensor synthesis.b8.attention.weight"),
        (changed({"synthesis.b8.conv0.noise_strength": None}), "lacks generator.convs.1.noise_strength"),
        (changed({"synthesis.b8.conv1.weight": torch.ones(8, 8, 5, 5)}), r"convs.2.weight is \[8, 8, 5, 5\]"),
        (changed({"synthesis.b4.torgb.bias": torch.ones(4)}), "4-channel"),
        (changed({"synthesis.b8.resample_filter": torch.ones(4, 4)}), "resample_filter is not"),
        (changed({"mapping.w_avg": torch.full((6,), torch.nan)}), "w_avg is not finite"),
        (changed({"mapping.w_avg": torch.ones(1).expand(10**6)}), "larger than its data"),
        (lambda path: files.write_nvidia(path, attributes={"mapping.fc0.": {"bias_gain": 1}}), "fc0.bias_gain is 1"),
        (lambda path: files.write_nvidia(path, attributes={"b8.conv0.": {"activation": "relu"}}), "is relu"),
        (lambda path: files.write_tensorflow(path, normalize_latents=False), "normalize_latents is False"),
        (lambda path: path.write_bytes(pickle.dumps(np.arange(3))), "no model that anigen can import"),
        (lambda path: path.write_text("<!DOCTYPE html><title>Quota exceeded</title>"), "an error page"),
        (lambda path: path.write_bytes(files.write_nvidia(path).read_bytes()[:-900]), "incomplete"),
        (lambda path: None, "No such file"),
    ],
)
def test_what_cannot_be_run_is_named(write, message):
    write(Path("a.pkl"))
    with refused(message):
        imported("a.pkl")
    assert not Path("run").exists()


def test_an_import_replaces_nothing(gan):
    first = imported(files.write_nvidia("a.pkl")).provenance["hash"]
    assert imported("a.pkl").provenance["hash"] == first
    with refused("another import"):
        imported(files.write_rosinality("b.pt"))
    assert imported("b.pt", overwrite=True).provenance["hash"] != first
    for out, message in ((gan, "a trained run"), (".", "not empty")):
        with refused(message):
            imported("a.pkl", out=out, overwrite=True)
