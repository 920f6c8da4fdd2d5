"""Interruptions, full disks, damage, and files that are hostile or far too large."""

import contextlib
import json
import os
import shutil
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import pytest
import safetensors.torch

import anigen
from anigen.data.loading.opening import open_dataset
from anigen.pretrained.text import TextEncoder
from anigen.runtime.files import locked
from anigen.training.loop import TrainingLoop
from tests.support.datasets import files
from tests.support.films import clips, scene, write_video
from tests.support.helpers import (
    GAN,
    ROOT,
    VIDEO,
    VQGAN,
    assert_same_training,
    command,
    flat,
    progress,
    refused,
    table,
    train,
    write_drawings,
    write_files,
    write_tar,
)
from tests.support.scenes import write_figures

posix = pytest.mark.skipif(sys.platform != "linux", reason="it sets a resource limit")


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("family", ["stylegan", "vqgan", "video"])
def test_a_run_that_dies_between_saves_ends_the_same(dataset, shots, tokeniser, monkeypatch, family):
    data, settings = {
        "stylegan": (dataset, GAN),
        "vqgan": (shots, VQGAN),
        "video": (shots, VIDEO | {"model__vqgan": tokeniser}),
    }[family]
    settings, step = settings | {"kimg": 0.064, "snapshot_kimg": 0.024, "log_steps": 1}, TrainingLoop.training_step

    def dying(module, number):
        step(module, number)
        if module.clock.images == 40:
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(TrainingLoop, "training_step", dying)
        train(data, "parts", **settings)
    assert progress("parts")["images"] == 24
    assert_same_training(train(data, "parts", **settings), train(data, "whole", **settings))
    assert [row["kimg"] for row in table("parts/metrics.csv")] == [row["kimg"] for row in table("whole/metrics.csv")]


def data_command(name, tagger):
    """Prepares a dataset, and gives the command that changes it."""
    if name == "clips":
        write_video("in/0.mkv", scene(0, 5))
        clips("in")
        write_video("in/1.mkv", scene(1, 5))
        return lambda out: command("clips", source="in", out=out)
    if name == "crop":
        settings = {"source": write_figures("in", [0]), "detector": "boxes", "resolution": 32}
        command("crop", out="out", **settings)
        write_figures("in", [1])
        return lambda out: command("crop", out=out, **settings)
    command("pack", source=write_drawings(Path("in"), 2), out="out")
    write_drawings(Path("in"), 2, first=2)
    Path("drop.csv").write_text(f"key,decision\n{open_dataset('out').key(0)},drop\n")
    return {
        "pack": lambda out: command("pack", source="in", out=out),
        "tag": lambda out: command("tag", data=out, tagger=tagger),
        "prune": lambda out: command("prune", data=out, list="drop.csv"),
    }[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["clips", "tag", "prune"])
def test_a_data_command_that_dies_at_any_rename_ends_the_same(tagger, monkeypatch, name):
    run, replace, renames = data_command(name, tagger), Path.replace, []

    def dying(path, target):
        renames.append(path)
        if len(renames) == last:
            shutil.copytree(out, f"{out}-dead")  # as a kill leaves it, before any cleaning up
            raise Killed
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", dying)
    last = 0
    run(shutil.copytree("out", "whole"))
    for last in range(1, len(renames) + 1):
        renames.clear()
        with pytest.raises(Killed):
            run(out := shutil.copytree("out", f"out{last}"))
        run(f"{out}-dead")
        assert files(f"{out}-dead") == files("whole")
    assert last


@contextlib.contextmanager
def room_for(size):
    """Writing past that size fails in the system call, as on a full disk."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@posix
def test_a_full_disk_leaves_the_last_checkpoint(dataset, trained, capsys):
    run = shutil.copytree(trained, Path("run"))
    with refused("too large.*last.ckpt"), room_for(200_000):
        train(dataset, run, kimg=0.104)
    assert_same_training(run, trained)
    assert len(list((run / "checkpoints").iterdir())) == len(list((trained / "checkpoints").iterdir()))


@pytest.mark.slow
@posix
@pytest.mark.parametrize("name", ["pack", "crop", "clips", "tag"])
def test_a_full_disk_leaves_the_dataset(tagger, capsys, name):
    run = data_command(name, tagger)
    before = files("out")
    with refused("too large|Make room|disk"), room_for(9_000):
        run("out")
    assert files("out") == before
    run("out")
    assert files("out") != before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pack", "crop", "clips", "tag", "prune", "train"])
def test_the_second_of_two_commands_is_refused(dataset, tagger, name):
    run = (lambda out: train(dataset, out)) if name == "train" else data_command(name, tagger)
    with locked(Path("out")), refused("Another command is writing"):
        run("out")


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut", "flipped", "gone"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(dataset, trained, capsys, damage):
    last = shutil.copytree(trained, Path("run")) / "checkpoints/last.ckpt"
    data = bytearray(last.read_bytes())
    with zipfile.ZipFile(last) as archive:
        largest = max(archive.infolist(), key=lambda member: member.file_size * ("/data/" in member.filename))
    data[largest.header_offset + 300] ^= 1  # one bit of one weight
    last.unlink() if damage == "gone" else last.write_bytes(data[:9000] if damage == "cut" else data)
    assert_same_training(train(dataset, "run", kimg=0.096, snapshot_kimg=0.048), trained)
    output = capsys.readouterr()
    assert "continuing from 0.048" in output.out
    assert damage == "gone" or "is damaged. Going back to previous.ckpt, at 0.048 kimg" in output.err


def test_a_manifest_reaches_no_file_outside_its_folder():
    command("pack", source=write_drawings(Path("in"), 2), out="out")
    Path("mine.tar").write_text("mine")
    manifest = Path("out/manifest.json")
    manifest.write_text(manifest.read_text().replace("shard-000000.tar", "../mine.tar"))
    for attempt in (
        lambda: command("inspect", data="out"),
        lambda: command("pack", source="in", out="out", overwrite=True),
    ):
        with refused("shards.name=../mine.tar"):
            attempt()
    assert Path("mine.tar").read_text() == "mine"


def test_an_export_cannot_make_anigen_run_or_fetch_what_it_names(inbetweener, monkeypatch):
    with safetensors.safe_open(file := inbetweener / "export/model.safetensors", "pt") as export:
        description = json.loads(export.metadata()["anigen"])
    description["config"] |= {"pretrained": "someone/model", "vqgan": "/absent"}
    monkeypatch.setattr("transformers.GPT2Model.from_pretrained", pytest.fail)
    safetensors.torch.save_file(
        safetensors.torch.load_file(file), "odd.safetensors", {"anigen": json.dumps(description)}
    )
    assert anigen.load("odd.safetensors").config.pretrained == "someone/model"
    description["config"]["_target_"] = "os.mkdir"
    safetensors.torch.save_file(
        safetensors.torch.load_file(file), "odd.safetensors", {"anigen": json.dumps(description)}
    )
    with pytest.raises(anigen.UserError, match="_target_ is not a setting"):
        anigen.load("odd.safetensors")


def test_a_text_encoders_own_code_is_never_offered(monkeypatch):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "own.Config"}}
    write_files("encoder", {"config.json": json.dumps(config), "own.py": "import os; os.mkdir('ran')"})
    monkeypatch.setattr("builtins.input", lambda _: pytest.fail("it asked whether to run the code"))
    with pytest.raises(anigen.UserError, match="Cannot load text_encoder="):
        TextEncoder("encoder", "text_encoder")
    assert not Path("ran").exists()


@pytest.mark.slow
@posix
def test_what_is_far_too_large_is_refused_within_a_gigabyte():
    header = struct.pack(">IIBBBBB", 40_000, 40_000, 8, 2, 0, 0, 0)
    huge = flat("red").replace(flat("red")[16:33], header + struct.pack(">I", zlib.crc32(b"IHDR" + header)))
    many = ",".join(f"tag {i}" for i in range(10_001))
    with zipfile.ZipFile("in.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in {
            "good.png": flat("red"),
            "huge.png": huge,
            "many.png": flat("red"),
            "many.txt": many,
        }.items():
            archive.writestr(name, data)
        with archive.open("bomb.png", "w") as bomb:
            for _ in range(513):
                bomb.write(bytes(2**20))
    limited = "import resource, runpy; resource.setrlimit(resource.RLIMIT_AS, (2**30,) * 2)"
    limited += "; runpy.run_module('data_prep', run_name='__main__')"
    line = [sys.executable, "-c", limited, "pack", "source=in.zip", "out=out", "workers=0"]
    subprocess.run(line, check=True, env=os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"})
    reasons = {row["source"]: row["reason"] for row in table("out/rejected.csv")}
    assert (
        "150 megapixels" in reasons["huge.png"]
        and "512 MB" in reasons["bomb.png"]
        and "10,000 tags" in reasons["many.png"]
    )
    assert len(open_dataset("out")) == 1


def test_the_limits_on_frames_and_on_shards_members(inbetweener, monkeypatch):
    monkeypatch.setattr("data_prep.clipping.scenes.MAX_FRAMES", 6)
    write_video("in/short.mkv", scene(0, 6))
    write_video("in/long.mkv", scene(1, 7))
    assert len(clips("in")) == 1 and table("out/rejected.csv")[0]["reason"] == "too long: over 6 frames"
    keys = write_files("keys", {"a.png": flat("red"), "b.png": flat("blue")})
    with refused("frames=1001"):
        command("sample", run=inbetweener, keys=keys, frames=1001)
    monkeypatch.setattr("anigen.data.ingest.foreign.MAX_FILE_BYTES", 2**20)
    with pytest.raises(anigen.UserError, match=r"0\.png in .* is over 1 MB"):
        open_dataset(str(write_tar("s-000.tar", {"0.png": bytes(2**20 + 1)})))
