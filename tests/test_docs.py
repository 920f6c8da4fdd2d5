"""The manual's commands, in its order, at a tiny size and with nothing downloaded."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from anigen.commands import sweeps
from anigen.data.drawings import draw_shot
from tests.films import scene, write_video
from tests.helpers import ROOT, command, write_drawings
from tests.scenes import write_figures

PAGES = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in ("editing", "inbetweening", "diffusion"))]
PAGES += sorted(set((ROOT / "docs").glob("*.md")) - set(PAGES))
# These need another's files, or minutes. Tests of their own run them, and here their settings are only checked.
ONLY_CHECKED = "lbpcascade", "data_prep detector", "anigen import", "init=runs/portraits"


def documented():
    blocks = (block for page in PAGES for block in re.findall(r"```bash\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    lines = (shlex.split(line, comments=True) for block in blocks for line in block.splitlines())
    return list(dict.fromkeys(tuple(words) for words in lines if words[0] != "make"))


def parsed(words):
    """The command's name, its flags and its settings."""
    name, *rest = words[3:] if words[1:3] == ("-m", "data_prep") else words[1:]
    name = {"import": "import_"}.get(name, name.removesuffix(".py"))
    return name, [word for word in rest if "=" not in word], dict(word.split("=", 1) for word in rest if "=" in word)


def test_the_manuals_commands_run(tagger, vgg, extractor, monkeypatch):
    write_drawings(Path("faces"), 120)
    write_drawings(Path("new_pictures"), 4, first=200)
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
        "directions": {"steps": 2},
        "project": {"steps": 2, "vgg": vgg},
    }
    for words in documented():
        name, flags, settings = parsed(words)
        if any(mark in " ".join(words) for mark in ONLY_CHECKED):
            command(name, "--cfg=job", *flags, **settings)
            continue
        settings |= {"model.vgg": vgg} if settings.get("model") == "vqgan" else {}
        settings |= {"prune.every_kimg": 0.008} if "prune" in settings else {}
        if name in ("train", "crop"):  # pages reuse these names
            shutil.rmtree(settings["run" if name == "train" else "out"], ignore_errors=True)
        command(name, *flags, **settings | tiny.get(name, {}))
    made = "samples/grid.png", "shot/clip.gif", "edited/grid.png", "compared/grid.png", "gan.onnx", "runs/tuned/export"
    assert all(Path(path).exists() for path in made)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
