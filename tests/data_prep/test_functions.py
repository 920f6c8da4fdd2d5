"""data_prep as a library: what its functions take and return, and what they leave of their process."""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import anigen
import data_prep
from anigen import UserError
from anigen.data.loading.opening import open_dataset
from tests.support.datasets import files
from tests.support.films import scene, write_video
from tests.support.helpers import ROOT, command, flat, packed, samples_of, table, write_drawings, write_files
from tests.support.scenes import write_figures

COMMANDS = "pack", "crop", "clips", "tag", "inspect", "detector", "rank", "prune", "find", "retag", "unpack"


def run_script(text, *arguments):
    Path("script.py").write_text(text)
    line, environment = [sys.executable, "script.py", *map(str, arguments)], os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(line, capture_output=True, text=True, env=environment, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_pack_says_what_it_added_removed_and_rejected():
    write_files(write_drawings(Path("art"), 3), {"notes.png": "no picture"})
    first = data_prep.pack("art", Path("out"), resolution=(16, 24))
    assert (first.path, first.resolution, first.samples, first.added, first.removed) == (
        Path("out"),
        (16, 24),
        3,
        3,
        {},
    )
    assert first.funnel == [("read", 4), ("not a picture", -1), ("written", 3)]
    assert [row["source"] for row in table(first.rejected)] == ["notes.png"]
    again = data_prep.pack("art", "out")
    assert (again.added, again.samples, again.funnel) == (0, 3, first.funnel)
    key = packed("out")["001.png"]["key"]
    write_files("art", {"001.png": flat("red"), "new.png": flat("blue")})
    last = data_prep.pack("art", "out", overwrite=True)
    assert (last.samples, last.added, last.removed) == (4, 2, {key: "001.png"})


def test_lists_make_the_dataset_that_the_command_line_does():
    pictures = {f"{name}.png": flat(name) for name in ("red", "blue", "lime")}
    rows = "file,hair,eyes\nred.png,red hair,red eyes\nblue.png,blue hair,red eyes\nlime.png,red hair,grey eyes"
    write_files("art", pictures | {"tags.csv": rows})
    typed = {"columns": "eyes,hair", "require": "red hair,red eyes", "ratings": "safe,sensitive"}
    command("pack", source="art", out="typed", **typed)
    listed = {"columns": ["eyes", "hair"], "require": ["Red_Hair", "red eyes"], "ratings": ["sensitive", "safe"]}
    assert data_prep.pack("art", "called", **listed).samples == 1
    assert files("called") == files("typed")


@pytest.mark.parametrize(
    "settings",
    [
        {"crop": "figure", "detector": "boxes", "crop.margins": 0.1, "detector.path": "art/boxes.csv"},
        {
            "crop": {"name": "figure", "margins": [0.1] * 4},
            "detector": {"name": "boxes", "path": Path("art/boxes.csv")},
        },
    ],
)
def test_crop_takes_presets_as_names_dotted_keys_or_dicts(settings):
    write_figures("art", range(2))
    command("crop", source="art", out="typed", crop="figure", crop__margins=0.1, detector="boxes", resolution=32)
    result = data_prep.crop("art", "called", resolution=32, **settings)
    assert files("called") == files("typed") and (result.samples, result.sheet) == (2, Path("called/sheet.png"))
    recorded = json.loads(Path("called/manifest.json").read_text())["settings"]
    assert (recorded["crop"]["fit"], recorded["crop"]["margins"], recorded["solo"]) == ("pad", [0.1] * 4, True)


def test_clips_counts_its_drawings_and_held_out_clips():
    result = data_prep.clips("builtin:shots", "out", resolution=16, frames=5, count=4, held_out=0.5)
    assert (result.samples, result.drawings, result.held_out, result.split) == (4, 20, 2, "scene")


def test_tag_inspect_and_prune_follow_one_another(tagger):
    write_files("art", {"a.png": flat("red"), "a.txt": "smile", "b.png": flat("blue"), "c.png": flat("navy")})
    folder = data_prep.pack("art", "out", resolution=16).path
    tagged, keys = data_prep.tag(folder, tagger=tagger, device="cpu"), [each["key"] for each in samples_of(folder)]
    assert tagged.samples == 3 and tagged.tags == {"red theme": 1, "blue theme": 2}
    pruned = data_prep.prune(folder, list=keys[:1])
    assert (pruned.samples, pruned.kept, pruned.excluded, pruned.rounds[0].how) == (3, 2, keys[:1], "from a list")
    assert data_prep.prune(folder, list={keys[1]: "keep", keys[2]: "drop"}).excluded == keys[2:]
    undone = data_prep.prune(folder, undo="last", compact="clean")
    assert (undone.kept, undone.excluded, len(undone.rounds), len(open_dataset(str(undone.compacted)))) == (2, [], 1, 2)
    found = data_prep.inspect(folder, top=1)
    assert (found.samples, found.excluded, found.resolution, found.model_labelled) == (3, 1, (16, 16), True)
    assert found.commonest == [("blue theme", 2)] and found.tags["smile"] == 1 and found.sheet.is_file()


@pytest.mark.slow
def test_rank_takes_a_loaded_model_and_returns_its_table(gan, dataset):
    result = data_prep.rank(anigen.load(gan, device="cpu"), out="loaded", pretrained=False)
    assert result.ranked == data_prep.rank(gan, dataset, out="named", device="cpu", pretrained=False).ranked
    assert result.page.is_file()
    assert result.ranked == [(row["key"], row["source"], float(row["score"])) for row in table(result.table)]
    assert len(result.ranked) == 40 and Path(result.data) == dataset


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("pack", {"resolutoin": 16}, "Did you mean `resolution`"),
        ("pack", {"ratings": ["clean"]}, "ratings=clean"),
        ("pack", {"out": None}, "out= is required"),
        ("crop", {"crop": "feet"}, "no crop=feet. Choose from face, figure"),
        ("crop", {"crop.margin": 1}, "Did you mean `crop.margins`"),
        ("crop", {"detector": "sonar"}, "no detector=sonar. Choose from yolo, cascade, boxes"),
        ("crop", {"detector": {"name": "cascade", "size": 64}}, "detector.size is not a setting"),
        ("crop", {"detector": "cascade"}, "needs detector.weights="),
        ("clips", {"frames": 2}, "frames=2"),
        ("prune", {"list": {"key": "maybe"}}, "list=.*drop or keep, not 'maybe'"),
        ("prune", {"list": 3}, "list=3: give a file of decisions, or a list of keys"),
    ],
)
def test_errors_name_the_argument(name, settings, message):
    paths = {"data": "out"} if name == "prune" else {"source": write_drawings(Path("art"), 1), "out": "out"}
    with pytest.raises(UserError, match=message) as caught:
        getattr(data_prep, name)(**paths | settings)
    assert not re.search("--help|python -m", str(caught.value)) and not Path("out").exists()


def test_each_function_shows_its_settings_and_no_module_hides_it():
    functions = [getattr(data_prep, name) for name in data_prep.__all__ if name.islower()]
    assert len(functions) == len(COMMANDS) + 1 and all(map(inspect.isfunction, functions))
    assert not {path.stem for path in (ROOT / "data_prep").iterdir()} & set(data_prep.__all__)
    assert inspect.signature(data_prep.clips).parameters["frames"].default == 24
    assert "crop.max_scale: A crop that would be enlarged more is too small." in data_prep.crop.__doc__


def test_help_describes_the_settings_and_imports_no_heavy_library():
    script = """
import sys
from anigen.commands.cli import runner
for name in sys.argv[1:]:
    runner.run(f"data_prep.commands.{name}", ["--help", "detector=cascade"])
assert not {"torch", "cv2", "av"} & set(sys.modules)
"""
    text = run_script(script, *COMMANDS)
    assert re.search(r"detector.min_size=48 +The smallest face", text) and re.search(r"held_out=0.1 +The share", text)


STATE = """
import logging, multiprocessing, os, random, signal, sys, threading
import cv2, numpy as np
import data_prep

def state():
    torch = sys.modules.get("torch")
    loggers = [logging.getLogger(name) for name in ("", "anigen", "anigen.data.metadata", "data_prep")]
    return {
        "signals": [signal.getsignal(number) for number in signal.valid_signals() if number < 32],
        "blocked": hasattr(signal, "pthread_sigmask") and signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "logging": [logging.root.manager.disable, *((each.level, list(each.handlers)) for each in loggers)],
        "environment": dict(os.environ),
        "random": [random.getstate(), np.random.get_state()[1].tolist(), torch and torch.get_rng_state().tolist()],
        "threads": [threading.enumerate(), cv2.getNumThreads(), torch and torch.get_num_threads()],
        "deterministic": torch and torch.are_deterministic_algorithms_enabled(),
        "processes": [multiprocessing.active_children(), multiprocessing.get_start_method(allow_none=True)],
    }

def call(function, *paths, **settings):
    before = state()
    try:
        return function(*paths, **settings)
    finally:
        changed = {name: (before[name], now) for name, now in state().items() if before[name] != now}
        assert not changed, changed

print("started", flush=True)
logging.disable(logging.DEBUG)
cv2.setNumThreads(2)
"""


@pytest.mark.slow
def test_a_script_without_a_main_guard_uses_workers_and_keeps_its_state():
    write_figures("art", range(3))
    for i in range(2):
        write_video(f"episodes/{i}.mkv", scene(i, 5))
    script = """
packed = call(data_prep.pack, "art", "packed", resolution=16, workers=2)
cropped = [call(data_prep.crop, "art", "cropped", detector="boxes", resolution=16, workers=n) for n in (2, 0)]
clips = [call(data_prep.clips, "episodes", f"clips{n}", workers=n) for n in (2, 0)]
found, pruned = call(data_prep.inspect, "packed"), call(data_prep.prune, "packed", compact="copy")
print(packed.added, [each.added for each in (*cropped, *clips)], found.samples, pruned.kept, "torch" in sys.modules)
"""
    assert run_script(STATE + script) == "started\n3 [3, 0, 2, 2] 3 3 False\n"


@pytest.mark.slow
def test_the_functions_that_use_torch_keep_the_processes_state(tagger, gan, extractor):
    write_figures("art", range(6), side=64)
    script = """
import torch
from anigen import UserError
os.environ["ULTRALYTICS_API_KEY"] = "the user's own"
trained = call(data_prep.train_detector, "art", "detector", epochs=1, size=64, device="cpu", unsure="art")
try:
    call(data_prep.crop, "art", "crops", resolution=16, device="cpu", **trained.crop_settings)
except UserError as error:  # one epoch may find nothing
    assert "No crop is left" in str(error), error
assert os.environ["ULTRALYTICS_API_KEY"] == "the user's own"
tagged = call(data_prep.tag, data_prep.pack("art", "packed").path, tagger=sys.argv[1], device="cpu")
call(data_prep.rank, sys.argv[2], out="ranked", device="cpu", extractor=sys.argv[3])
print(trained.classes, trained.weights.is_file(), trained.unsure.is_file(), tagged.samples)
"""
    assert run_script(STATE + script, tagger, gan, extractor).endswith("['face', 'figure', 'hand'] True True 6\n")
