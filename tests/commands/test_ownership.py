"""A command deletes or replaces only what it can show that it wrote, whatever overwrite= says.

Each command runs once, to learn every name that it writes, passing files included. A stranger's file is then put
under each name in turn.
"""

import contextlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from anigen.api import training
from anigen.commands.cli import sweeps
from anigen.data.synthetic import draw_shot
from tests.support.films import scene, write_video
from tests.support.foreign_files import write_nvidia
from tests.support.helpers import SMALL, command, encoded, refused, write_drawings, write_files
from tests.support.scenes import write_figures

TRAINING = SMALL | {"data__path": "{dataset}", "run": "out", "kimg": 0.008}
SHOT = {"run": "{inbetweener}", "first": "a.png", "last": "b.png", "frames": 1}
# Each writes under out/. The last item says whether it takes overwrite=.
COMMANDS = {
    "pack": ("pack", {"source": "faces", "out": "out", "resolution": 16}, True),
    "crop": ("crop", {"source": "art", "out": "out", "resolution": 16, "detector": "boxes"}, True),
    "clips": ("clips", {"source": "episodes", "out": "out", "resolution": 16, "workers": 0}, True),
    "detector": ("detector", {"source": "art", "out": "out", "epochs": 1, "size": 32, "unsure": "faces"}, True),
    "inspect": ("inspect", {"data": "{dataset}", "out": "out"}, False),
    "rank": ("rank", {"run": "{gan}", "out": "out", "pretrained": False}, False),
    "find": ("find", {"data": "{dataset}", "like": "faces", "extractor": "{extractor}", "out": "out"}, False),
    "compact": ("prune", {"data": "{dataset}", "compact": "out"}, False),
    "train": ("train", TRAINING, False),
    "sweep": ("train", TRAINING | {"seed": "choice(1)"}, False),
    "sample": ("sample", {"run": "{gan}", "seeds": 0, "out": "out"}, True),
    "loop": ("sample", {"run": "{gan}", "seeds": "0,1", "video": "mp4", "frames": 1, "out": "out"}, True),
    "comparison": ("sample", {"run": "{gan}", "seeds": 0, "rows": "truncation:1", "out": "out"}, True),
    "shot": ("sample", SHOT | {"out": "out"}, True),
    "evaluate": ("evaluate", {"run": "{gan}", "count": 8, "extractor": "{extractor}", "out": "out"}, False),
    "directions": ("directions", {"run": "out/gan.safetensors", "name": "a", "method": "sefa", "component": 0}, True),
    "project": ("project", {"run": "{gan}", "image": "a.png", "steps": 1, "vgg": "{vgg}", "out": "out"}, True),
    "import": ("import_", {"file": "nvidia.pkl", "out": "out"}, True),
    "onnx": ("export", {"run": "{gan}", "out": "out"}, True),
    "diffusers": ("export", {"run": "{trained}", "out": "out"}, True),
}
WATCHED = []  # while a list is here, it gathers the paths that are opened


def watch(event, arguments):
    if WATCHED and event == "open" and isinstance(arguments[0], str | Path):
        WATCHED[0].append(Path(arguments[0]).absolute())


@pytest.fixture(scope="module", autouse=True)
def _watching():
    sys.addaudithook(watch)


def strangers(path):
    """What another program might keep under that name."""
    text = PngInfo()
    text.add_text("parameters", json.dumps({"prompt": "mine", "model": "mine", "keys": "mine"}))
    if path.suffix == ".png":
        return encoded(Image.new("RGB", (8, 8)), pnginfo=text)
    return b'{"format": 1, "mine": true}' if path.suffix == ".json" else b"mine,too\n1,2\n"


@pytest.mark.slow
@pytest.mark.parametrize("case", COMMANDS)
def test_a_strangers_file_survives_under_every_name(case, request, gan, monkeypatch):
    name, settings, overwrites = COMMANDS[case]
    settings = {
        key: request.getfixturevalue(value[1:-1]) if str(value).startswith("{") else value
        for key, value in settings.items()
    }
    monkeypatch.setattr(sweeps, "_train", lambda values: training.train_run(values) and 0)
    write_drawings(Path("faces"), 3)
    write_figures("art", range(6), side=64)
    write_video("episodes/1.mkv", scene(0, 12))
    write_nvidia("nvidia.pkl")
    for key, picture in zip("ab", draw_shot(0, 16, 2)[0], strict=True):
        picture.save(f"{key}.png")
    out = Path("out").absolute()

    def run(planted, **more):
        shutil.rmtree(out, ignore_errors=True)
        if case == "directions":
            planted = planted | {out / "gan.safetensors": (gan / "export/model.safetensors").read_bytes()}
        write_files(out, planted)
        command(name, *["-m"] * (case == "sweep"), **settings | more)

    WATCHED.append(opened := [])
    try:
        run({})
    finally:
        WATCHED.clear()
    files = {path for path in (*opened, *out.rglob("*")) if out in path.parents and not path.is_dir()}
    assert any(path.exists() for path in files)
    # Locks and unfinished writes are hidden, or named by a hash. Of numbered files, one will do.
    visible = (
        path
        for path in sorted(files)
        if not re.search(r"/\.anigen|/\.[^/]*$|\.spool$|gan.safetensors", path.as_posix())
    )
    for path in {(path.parent, path.stem.strip("0123456789."), path.suffix): path for path in visible}.values():
        with contextlib.suppress(SystemExit):
            run({path: strangers(path)}, overwrite=overwrites or None)
        assert path.is_file() and path.read_bytes() == strangers(path), path


@pytest.mark.parametrize("video", ["mp4", "gif"])
def test_overwrite_replaces_our_video_and_no_other_beside_our_sheet(gan, video):
    loop = {"run": gan, "video": video, "frames": 1, "out": "out", "overwrite": True}
    command("sample", seeds="0,1", **loop)
    before = (path := Path(f"out/loop.{video}")).read_bytes()
    command("sample", seeds="2,3", **loop)
    assert path.read_bytes() != before
    path.write_bytes(b"mine")
    with refused("not written by anigen"):
        command("sample", seeds="0,1", **loop)
