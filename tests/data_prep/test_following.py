"""A dataset follows its source: changed, moved and missing files, and the pruning and splits that go with them."""

import contextlib
import json
import os
import shutil
import sqlite3
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

from anigen.data.ingest.ledger import Ledger
from anigen.data.loading.opening import open_dataset
from anigen.data.store import shards
from anigen.runtime.files import digest
from data_prep.clipping.worker import Cutter
from data_prep.cropping.worker import Cropper
from tests.support.datasets import files
from tests.support.films import clips, scene, write_video
from tests.support.helpers import command, flat, packed, refused, samples_of, table, write_drawings, write_files
from tests.support.scenes import CASCADE, crop, write_figures


@pytest.fixture
def cut(monkeypatch):
    """The names of the pictures and videos that are decoded."""
    names, picture, video = [], Cropper._cut, Cutter.__call__
    monkeypatch.setattr(
        Cropper, "_cut", lambda self, *given: (names.append(given[0].picture.name), picture(self, *given))[1]
    )
    monkeypatch.setattr(Cutter, "__call__", lambda self, each: (names.append(each.name), video(self, each))[1])
    return names


def redact(path):
    picture = Image.open(path)
    picture.paste("black", (90, 50, 100, 60))
    picture.save(path)


def correct_box(name):
    rows = [row.split(",") for row in Path("art/boxes.csv").read_text().splitlines()]
    row = next(row for row in rows if row[:2] == [name, "face"])
    row[2] = str(int(row[2]) + 3)
    Path("art/boxes.csv").write_text("\n".join(map(",".join, rows)) + "\n")


def rate(*ratings):
    posts = [{"id": i, "rating": rating, "tag_string": "solo"} for i, rating in enumerate(ratings, 1)]
    Path("art/posts.jsonl").write_text("\n".join(map(json.dumps, posts)))


def prune(source):
    Path("drop.csv").write_text(f"key,decision\n{packed('out')[source]['key']},drop\n")
    command("prune", data="out", list="drop.csv")


def pruned():
    dataset = open_dataset("out")
    return [dataset.identity(i)[1] for i in dataset.excluded]


def forget_origins(folder="out"):
    """As the ledger was before it had these tables."""
    with contextlib.closing(sqlite3.connect(Path(folder, "ledger.sqlite"))) as ledger:
        ledger.executescript(";".join(f"DROP TABLE {name}" for name in ("origins", "splits", "looks", "look_buckets")))


@pytest.mark.slow
@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize(
    ("change", "again"),
    [
        (lambda: correct_box("002.png"), ["002.png"]),
        (lambda: redact("art/002.png"), ["002.png"]),
        (lambda: Path("art/002.txt").write_text("solo, edited"), []),
        (lambda: rate("g", "e", "g", "g"), []),
        (lambda: Path("art/002.png").write_text("broken"), []),
    ],
    ids=["box", "pixels", "tags", "rating", "broken"],
)
def test_a_repeated_crop_gives_what_a_fresh_one_does(cut, monkeypatch, change, again, older):
    monkeypatch.setattr(shards, "SHARD_SAMPLES", 2)
    write_figures("art", range(1, 5))
    rate(*"gggg")
    crop()
    before = files("out")
    if older:
        forget_origins()
    change(), cut.clear(), crop()
    assert cut == again or (older and cut == ["002.png"])
    crop(out="fresh")
    assert before != files("out") == files("fresh") and files("out", ["*.png"]) == files("fresh", ["*.png"])


def test_only_a_changed_picture_is_detected_again_and_its_duplicate_comes_back(seen):
    write_figures("art", range(1, 4))
    shutil.copy("art/001.png", "art/004.png")
    assert len(crop(**CASCADE)) == 3
    seen.clear()
    shutil.copy(write_figures("other", [9]) / "009.png", "art/001.png")
    assert len(crop(**CASCADE)) == 4 and len(seen) == 1
    rate(*"gegg"), crop(**CASCADE), rate(*"gggg")
    found = crop(**CASCADE)
    assert len(seen) == 1
    assert [each["pixels"].tolist() for each in found] == [e["pixels"].tolist() for e in crop(out="new", **CASCADE)]


@pytest.mark.parametrize("older", [False, True])
def test_a_copied_source_changes_nothing_and_is_still_followed(cut, older):
    crop(write_figures("art", [2, 3])), crop(write_figures("art", [1]))
    if older:
        forget_origins()
    before = files("out")
    cut.clear(), crop(shutil.copytree("art", "copy", copy_function=shutil.copy))
    assert files("out") == before and not cut
    redact("copy/002.png")
    assert len(crop("copy")) == 3 and cut == ["002.png"]


@pytest.mark.slow
def test_missing_files_and_other_sources_lose_nothing_and_are_named(capsys):
    first = crop(write_figures("art", range(3)))
    Path("art/000.png").unlink()
    Path("art/001.txt").write_text("edited")
    assert [each["key"] for each in crop()] == [each["key"] for each in first]
    assert "keeps 1 sample of 1 file not in this source, such as 000.png. overwrite" in capsys.readouterr().err

    other = write_figures("other", [7])
    (other / "007.png").rename(other / "001.png")
    (other / "boxes.csv").write_text((other / "boxes.csv").read_text().replace("007", "001"))
    both = {each["key"] for each in crop(other)}
    assert len(both) == 4 and {each["key"] for each in crop()} == {each["key"] for each in crop(other)} == both
    redact("art/001.png")
    assert len({each["key"] for each in crop()} & both) == 3 and len(samples_of("out")) == 4
    capsys.readouterr()
    assert len(crop(overwrite=True)) == 2 and "Dropped 2 samples of 2 files" in capsys.readouterr().err


def test_a_picture_that_changes_while_a_crop_is_interrupted_is_cut_again(monkeypatch):
    write_figures("art", range(3))
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr("data_prep.cropping.builder._COMMIT_SECONDS", 0)
        patch.setattr(Ledger, "flush", mock.Mock(side_effect=KeyboardInterrupt))
        crop()
    redact("art/001.png")
    crop(), crop(out="fresh")
    assert files("out") == files("fresh")


def test_a_taggers_tags_outlive_a_change_of_the_source(tagger):
    crop(write_figures("art", range(2)))
    command("tag", data="out", tagger=tagger)
    added = packed("out")["000.png"]["model_tags"]
    Path("art/000.txt").write_text("edited")
    assert added and crop()[0]["tags"] == ["edited", *added]


def rotate_names(folder):
    """Every picture moves, and two take a name that another had."""
    for old, new in (("002", "003"), ("001", "002"), ("000", "001")):
        for path in Path(folder).glob(f"{old}.*"):
            path.rename(path.with_stem(new))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"overwrite": True, "resolution": 32}])
def test_pruning_follows_a_cropped_picture(seen, capsys, settings):
    crop(write_figures("art", range(3)), **CASCADE)
    prune("001.png"), rotate_names("art")
    assert len(crop(**CASCADE, **settings)) == 3 and pruned() == ["002.png"]
    shutil.copy("art/002.png", "art/000.png")  # the copy comes first, and takes the original's place
    crop(**CASCADE, **settings | {"overwrite": True})
    assert pruned() == ["000.png"] and len(seen) == 3 and "Pruning" not in capsys.readouterr().err
    Path("art/002.png").unlink(), redact("art/000.png"), crop(**CASCADE, **settings)
    assert not pruned() and "Pruning could not be carried over for 1 sample" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "older"), [({}, False), ({}, True), ({"overwrite": True, "fit": "pad", "resolution": 16}, False)]
)
def test_pruning_follows_a_packed_picture(capsys, settings, older):
    command("pack", source=write_drawings(Path("art"), 3), out="out")
    if older:
        Path("out/digests.csv").unlink()
    prune("001.png"), rotate_names("art")
    command("pack", source="art", out="out", **settings)
    assert pruned() == ["002.png"]
    shutil.copy("art/002.png", "art/001.png")  # the same bytes under the name that gave the key
    command("pack", source="art", out="out", **settings | {"overwrite": True})
    assert pruned() == ["002.png"] and len({each["key"] for each in samples_of("out")}) == 3
    write_files("art", {"002.png": flat("red")})
    command("pack", source="art", out="out", **settings | {"overwrite": True})
    assert not pruned() and "Pruning could not be carried over for 1 sample" in capsys.readouterr().err


def test_packing_a_copied_source_converts_nothing(monkeypatch):
    command("pack", source=write_drawings(Path("art"), 3), out="out")
    stamp, contents = Path("out/shard-000000.tar").stat().st_mtime_ns, open_dataset("out").contents
    monkeypatch.setattr("anigen.data.imaging.images.read_fitted", None)
    command("pack", source=shutil.copytree("art", "copy"), out="out")
    assert (Path("out/shard-000000.tar").stat().st_mtime_ns, open_dataset("out").contents) == (stamp, contents)


def test_overwriting_believes_no_stamp(monkeypatch):
    monkeypatch.setattr("anigen.data.sources.file_stamp", lambda _: 0)
    for colour, pixel in (("red", [255, 0, 0]), ("blue", [0, 0, 255])):
        command("pack", source=write_files("art", {"a.bmp": flat(colour, kind="BMP")}), out="out", overwrite=True)
        assert samples_of("out")[0]["pixels"][0, 0].tolist() == pixel


def test_a_repeated_clips_gives_what_a_fresh_one_does(cut):
    for i in range(3):
        write_video(f"in/{i}.mkv", [*scene(2 * i, 5), *scene(2 * i + 1, 5)])
    write_video("in/3.mkv", [*scene(2, 5), *scene(8, 5)])
    clips("in", held_out=0)
    write_video("in/1.mkv", [*scene(9, 5), *scene(4, 5)])  # 3.mkv no longer repeats it, and 2.mkv now does
    cut.clear(), clips("in", held_out=0)
    assert sorted(cut) == ["1.mkv", "2.mkv", "3.mkv"]
    clips("in", out="fresh", held_out=0)
    assert files("out") == files("fresh")


def splits_by_look(found):
    """By the seed of the scene that each clip shows."""
    corners = {seed: scene(seed, 1)[0][::16, ::16].astype(int) for seed in range(10)}
    nearest = [min(corners, key=lambda s: abs(corners[s] - clip["frames"][0, ::16, ::16]).mean()) for clip in found]
    return {seed: clip["split"] for seed, clip in zip(nearest, found, strict=True)}


@pytest.mark.slow
@pytest.mark.parametrize("ledger", ["whole", "older", "lost"])
@pytest.mark.parametrize("split", ["source", "scene"])
def test_no_footage_ever_changes_its_split(split, ledger):
    for seed in range(1, 5):
        write_video(f"in/{seed}.mkv", scene(seed, 8))
    settings = {"split": split, "held_out": 0.5, "overwrite": True}
    before = splits_by_look(clips("in", **settings))
    assert list(before.values()) == ["held_out", "train"] * 2
    {"whole": lambda: None, "older": forget_origins, "lost": Path("out/ledger.sqlite").unlink}[ledger]()
    write_video("in/0.mkv", scene(0, 8))
    Path("in/1.mkv").rename("away.mkv")
    Path("in/2.mkv").rename("in/1.mkv")
    write_video("in/2.mkv", scene(3, 8)[1:], crf="28")
    Path("in/3.mkv").unlink()
    after = splits_by_look(clips("in", **settings))
    assert {seed: after[seed] for seed in (2, 3, 4)} == {seed: before[seed] for seed in (2, 3, 4)}
    Path("away.mkv").rename("in/9.mkv")
    assert splits_by_look(clips("in", **settings | {"held_out": 0.1, "frames": 5})) == before | after


def test_a_held_out_video_gets_no_scene_that_was_trained_on():
    settings = {"split": "source", "held_out": 0.5, "overwrite": True}
    write_video("in/0.mkv", scene(0, 5)), write_video("in/1.mkv", scene(1, 5))
    clips("in", **settings)
    Path("in/1.mkv").unlink()
    write_video("in/2.mkv", [*scene(1, 5), *scene(2, 5), *scene(3, 5)])
    assert splits_by_look(clips("in", **settings)) == dict.fromkeys([0, 2, 3], "held_out")
    assert table("out/rejected.csv")[0]["reason"].startswith("crosses the split")


def test_generated_clips_keep_their_split():
    clips("builtin:shots", count=2, resolution=16, frames=5)
    with refused("would move clips between the splits"):
        clips("builtin:shots", count=2, resolution=16, frames=5, held_out=0.5, overwrite=True)


@pytest.mark.parametrize("touched", [False, True])
def test_clips_with_an_older_ledger_stay_as_they_are(cut, touched):
    video = write_video("in/0.mkv", scene(0, 5))
    clips("in"), forget_origins()
    with contextlib.closing(sqlite3.connect("out/ledger.sqlite")) as ledger, ledger:
        ledger.execute(
            "UPDATE files SET stamp = ?", [digest([("0.mkv", video.stat().st_size, video.stat().st_mtime_ns)])]
        )
    if touched:
        os.utime(video, (0, 0))
    before = files("out")
    cut.clear(), clips("in"), clips("in")
    assert files("out") == before and len(cut) == touched
