"""The manual's commands, in its order, at a tiny size and with nothing downloaded."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from anigen.commands.cli import sweeps
from anigen.data.imaging import images
from anigen.data.synthetic import draw_shot
from anigen.pretrained.names import DINOV2
from tests.support.films import scene, write_video
from tests.support.foreign_files import write_nvidia
from tests.support.helpers import ROOT, command, samples_of, write_drawings
from tests.support.scenes import write_figures

PAGES = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in ("editing", "inbetweening", "diffusion"))]
PAGES += sorted(set((ROOT / "docs").glob("*.md")) - set(PAGES))
CASCADE = "lbpcascade_animeface.xml"


def documented():
    """Each command as its words, and each Python example as its text."""
    found = []
    for page in PAGES:
        for language, block in re.findall(r"(?s)```(bash|python)\n(.*?)```", page.read_text("utf-8")):
            lines = block.splitlines()
            found += [block] if language == "python" else [tuple(shlex.split(line, comments=True)) for line in lines]
    return [
        each for each in dict.fromkeys(found) if each[0] != "make" and "benchmarks.gpu" not in each
    ]  # tests/benchmarks runs it


def parsed(words):
    """The command's name, its flags and its settings."""
    name, *rest = words[3:] if words[1:3] == ("-m", "data_prep") else words[1:]
    name = {"import": "import_"}.get(name, name.removesuffix(".py"))
    return name, [word for word in rest if "=" not in word], dict(word.split("=", 1) for word in rest if "=" in word)


@pytest.mark.slow
def test_the_manuals_commands_run(tagger, vgg, extractor, autoencoder, monkeypatch):
    write_drawings(Path("faces"), 120)
    shutil.copytree(write_drawings(Path("new_pictures"), 4, first=200), "my_pictures")
    write_figures("labelled", range(10), side=64)
    shutil.copytree(extractor, DINOV2)  # a folder of that name stands in for the Hub's
    write_nvidia("network-snapshot.pkl")
    write_figures("art", range(120), side=128)
    write_video("episodes/1.mkv", [frame for seed in range(6) for frame in scene(seed, 12)])
    for name, picture in zip(("a", "b", "me"), draw_shot(0, 40, 3)[0], strict=True):
        picture.save(f"{name}.png")
    monkeypatch.setattr(sweeps, "_train", lambda values: 0)  # test_sweeps.py runs jobs
    tiny = {
        "pack": {"resolution": 16},
        "crop": {"resolution": 16, "detector": "boxes"},
        "clips": {"resolution": 16},
        "tag": {"tagger": tagger},
        "train": {"minutes": None, "kimg": 0.016, "batch": 8, "logger": "none", "trainer__accelerator": "cpu"},
        "evaluate": {"count": 8, "extractor": extractor, "vgg": vgg},
        "detector": {"epochs": 1, "size": 64, "device": "cpu"},
        "directions": {"steps": 2},
        "project": {"steps": 2, "vgg": vgg},
    }
    for words in documented():
        if isinstance(words, str):
            exec(words, {})
            continue
        name, flags, settings = parsed(words)
        if CASCADE in settings.values():  # the next test runs it, where there are real files
            command(name, "--cfg=job", *flags, **settings)
            continue
        settings |= {"model.freeze_d": 2} if "model.freeze_d" in settings else {}
        settings |= {"model.vgg": vgg} if settings.get("model") == "vqgan" else {}
        settings |= {"model.autoencoder": autoencoder} if settings.get("model") == "latent" else {}
        settings |= {"prune.every_kimg": 0.008} if "prune" in settings else {}
        if name in ("train", "crop"):  # pages reuse these names
            shutil.rmtree(settings["run" if name == "train" else "out"], ignore_errors=True)
        command(name, *flags, **settings | tiny.get(name, {}))
    made = "samples/grid.png", "shot/clip.gif", "edited/grid.png", "compared/grid.png", "gan.onnx", "runs/tuned/export"
    made += "face.png", "mixing.png", "runs/mine/export", "runs/detector/unsure.csv"
    assert [path for path in made if not Path(path).exists()] == []


def test_the_manuals_cascade_commands_run(real_data):
    shutil.copytree(real_data / "illustrations/renpy", "art")
    shutil.copy(real_data / "models" / CASCADE, CASCADE)
    sprite = images.load(min(Path("art").rglob("*.png")))
    write_video("episodes/1.mkv", [np.asarray(sprite.crop((2 * i, 0, 300 + 2 * i, 480))) for i in range(3)])
    lines = [parsed(words) for words in documented() if f"detector.weights={CASCADE}" in words]
    for name, flags, settings in lines:
        command(name, *flags, **settings)
    assert lines and all(samples_of(settings["out"]) for *_, settings in lines)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
