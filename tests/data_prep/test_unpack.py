"""`unpack` and `as_webdataset`."""

import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import data_prep
from anigen import UserError
from anigen.data.loading.opening import open_dataset
from anigen.data.store import shards
from anigen.data.store.shards import Sample
from tests.support.helpers import command, flat, packed, write_files, write_tar

CAPTIONS = {
    "red": "red hair, ^_^, akane (series)",
    "blue": "blue hair, 初音ミク",
    "lime": "A girl stands in the rain, holding a cat.",
    "navy": ">_<",
    "gold": "",
    "pink": "pruned",
}


@pytest.fixture
def data():
    files = {f"{name}/test.png": flat(name) for name in CAPTIONS}
    write_files("art", files | {f"{name}/test.txt": text for name, text in CAPTIONS.items() if text})
    folder = data_prep.pack("art", "data", resolution=16).path
    data_prep.prune(folder, list=[packed(folder)["pink/test.png"]["key"]])
    data_prep.retag(folder, having="blue hair", remove="blue hair", add="aqua hair")
    return folder


def seen(folder):
    """What training sees."""
    dataset = open_dataset(str(folder))
    return sorted((dataset.read([i])[0].tobytes(), dataset.index.tags(i)) for i in dataset.kept.tolist())


def listing(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*.*")}


@pytest.mark.parametrize(
    ("layout", "out"), [("captions", "out"), ("captions", "out.zip"), ("imagefolder", "out"), ("nvidia", "out.zip")]
)
def test_packing_the_result_gives_what_training_saw(data, layout, out):
    result = data_prep.unpack(data, out, layout=layout)
    assert (result.samples, result.tagged, result.excluded) == (5, 4, 1)
    assert data_prep.unpack(data, out, layout=layout) == result
    assert seen(data_prep.pack(out, "again", resolution=16).path) == seen(data)


def test_captions_are_one_line_beside_their_picture_and_never_empty(data):
    command("unpack", data=data, out="out")
    found, keys = listing("out"), {source: each["key"] for source, each in packed(data).items()}
    assert found[f"test_{keys['blue/test.png']}.txt"].decode() == "初音ミク, aqua hair"
    assert f"test_{keys['gold/test.png']}.png" in found and len(found) == 9


def test_an_imagefolder_names_its_split_and_each_file(data):
    data_prep.unpack(data, "out", layout="imagefolder")
    found = listing("out")
    rows = list(map(json.loads, found.pop("train/metadata.jsonl").splitlines()))
    assert {f"train/{row['file_name']}" for row in rows} == set(found)
    assert {"", "red hair, ^_^, akane (series)"} < {row["text"] for row in rows}


def test_nvidias_labels_and_squares():
    files = {"a.png": flat("red", (30, 20)), "a.txt": "warm", "b.png": flat("blue", (20, 40)), "b.txt": "cold, wet"}
    data_prep.pack(write_files("art", files), "data", resolution=20, fit="keep")
    for settings, message in (({}, "resolution=16"), ({"resolution": 16, "classes": "wet"}, "such as a.png")):
        with pytest.raises(UserError, match=message):
            data_prep.unpack("data", "out.zip", layout="nvidia", **settings)
    data_prep.unpack("data", "out.zip", layout="nvidia", resolution=16, classes="cold,warm")
    assert [tags for _, tags in seen(data_prep.pack("out.zip", "again").path)] == [["cold", "wet"], ["warm"]]
    with zipfile.ZipFile("out.zip") as archive:
        labels = json.loads(archive.read("dataset.json"))["labels"]
        pictures = {label: np.array(Image.open(io.BytesIO(archive.read(name)))) for name, label in labels}
    assert pictures[0].shape == pictures[1].shape == (16, 16, 3)
    assert [pictures[label][0, 0].tolist() for label in (0, 1)] == [[0, 0, 255], [255, 0, 0]]


def test_nothing_is_replaced_and_no_excluded_picture_stays_unnoticed(data):
    data_prep.unpack(data, "out")
    whole, caption = listing("out"), min(Path("out").glob("*.txt"))
    caption.unlink()
    data_prep.unpack(data, "out")
    assert listing("out") == whole
    shutil.copytree("out", "stale")
    data_prep.unpack(data, "stale.zip")
    caption.write_text("my own words")
    write_files(".", {"mine.zip": "mine", "mine.txt": "mine"})
    for out in ("out", "mine.zip", "mine.txt", "art", "data/pictures"):
        with pytest.raises(UserError, match=r"left alone|outside"):
            data_prep.unpack(data, out)
    assert caption.read_text() == "my own words" and Path("mine.zip").read_text() == "mine"
    data_prep.prune(data, list=[packed(data)["red/test.png"]["key"]])
    for out in ("stale", "stale.zip"):
        with pytest.raises(UserError, match="left alone"):
            data_prep.unpack(data, out)


def test_names_from_shards_stay_in_the_folder():
    names = ["../../up", "/root", "..\\..\\up", "C:up", "NUL", "nul", "a-masklabel", "絵" * 30, ".."]
    samples = [Sample(name, "png", flat("red"), {"source": f"{name * 5}.png", "tags": []}) for name in names]
    Path("data").mkdir()
    shards.publish(Path("data"), shards.stage(Path("data"), samples, 16, {}, ""))
    data_prep.unpack("data", "deep/er/out")
    written = list(Path().rglob("*.png"))
    assert {path.parent for path in written} == {Path("deep/er/out")}
    assert len({path.name.lower() for path in written}) == len(names)


def test_other_tools_shards_lose_only_their_failed_downloads(caplog):
    files = {"0.jpg": flat("red", kind="JPEG"), "0.txt": "red", "1.jpg": b"<html>", "2.bmp": flat("blue", kind="BMP")}
    write_tar("shards/0.tar", files)
    assert data_prep.unpack("shards", "out").samples == 2 and "1 picture that cannot be read" in caplog.text
    assert sorted(Path(name).suffix for name in listing("out")) == [".jpg", ".png", ".txt"]
    with pytest.raises(UserError, match="pack them first"):
        data_prep.as_webdataset("shards")


def test_the_webdataset_gives_what_training_sees(data):
    stream = pickle.loads(pickle.dumps(data_prep.as_webdataset(data)))
    samples = list(stream.decode("rgb8").to_tuple("png", "json", "txt"))
    assert sorted((picture.tobytes(), record["tags"]) for picture, record, _ in samples) == seen(data)
    assert "初音ミク, aqua hair" in [text for *_, text in samples]


def test_the_webdataset_leaves_out_held_out_and_pruned_clips(shots):
    dataset = open_dataset(str(shutil.copytree(shots, "shots")))
    data_prep.prune("shots", list=[key := dataset.key(int(dataset.kept[2]))])
    keys = [sample["__key__"] for sample in data_prep.as_webdataset("shots")]
    assert len(keys) == 35 and key.partition(".")[0] not in keys
