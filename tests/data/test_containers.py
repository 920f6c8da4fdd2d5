"""Parquet datasets, folders of archives, compressed shards, and metadata beside shards."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import data_prep
from anigen import UserError
from anigen.data import sources
from anigen.data.containers import CONTAINERS
from anigen.data.loading.opening import open_dataset
from anigen.data.metadata.tag_files import DIALECTS
from tests.support.datasets import write_zip
from tests.support.helpers import ROOT, flat, packed, table, write_files, write_tar

RED, BLUE = flat("red"), flat("blue")


def write_parquet(path, columns, features=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    described = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=described), path, **options)
    return Path(path)


def cells(*pictures, paths=None):
    return [{"bytes": data, "path": paths and paths[i]} for i, data in enumerate(pictures)]


def pack(source, out="out", **settings):
    """Each sample's red and its tags."""
    data_prep.pack(source, out, resolution=16, **settings)
    return {name: (int(each["pixels"][0, 0, 0]), each["tags"]) for name, each in packed(out).items()}


def reasons():
    return {row["source"]: row["reason"] for row in table("out/rejected.csv")}


def test_a_hugging_face_dataset_gives_pictures_classes_and_ratings():
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["aoi", "beni"]}}
    columns = {
        "conditioning_image": cells(*[BLUE] * 4),
        "image": cells(RED, BLUE, RED, None, paths=["/home/ann/z.png", "a.png", "c.png", "d.png"]),
        "label": [1, -1, 0, 0],
        "nsfw": [False, False, True, False],
        "author": ["Ann"] * 4,
        "embedding": [[0.5]] * 4,
    }
    assert pack(write_parquet("d.parquet", columns, features)) == {"z.png": (255, ["beni"]), "a.png": (0, [])}
    assert reasons() == {"c.png": "rated explicit", "d.png": "its row holds no picture"}


def test_shards_that_the_hub_has_converted():
    described = [{"tags": "hat", "rating": rating} for rating in "ge"]
    assert pack(write_parquet("j.parquet", {"jpg": cells(RED, BLUE), "json": described})) == {
        "row-000000": (255, ["hat"])
    }
    assert pack(write_parquet("t.parquet", {"jpg": cells(RED), "txt": ["hat"]}), "txt") == {
        "row-000000": (255, ["hat"])
    }


def test_the_docs_list_every_container_and_dialect():
    text = (ROOT / "docs/datasets.md").read_text("utf-8")
    suffixes = {suffix for each in (*CONTAINERS, *DIALECTS) for suffix in getattr(each, "suffixes", ())}
    assert {suffix for suffix in suffixes if f"{suffix}`" not in text} == set()


def test_rows_keep_their_pictures_across_batches_and_groups_in_any_order():
    data = [bytes([row]) for row in range(100)]
    write_parquet("d.parquet", {"image": data}, row_group_size=70)
    with sources.open_source(Path("d.parquet")) as (_, *entries):
        order = [*range(100), 99, 3, 69, 70, 40, 33, 0]
        assert [entries[row].read() for row in order] == [data[row] for row in order]


def test_a_dataset_is_fetched_by_its_name(monkeypatch):
    def download(name, **options):
        asked.append((name, options))
        if name != "ann/faces":
            raise OSError("404 Client Error.\nRequest id")
        return "snapshot"

    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    write_parquet("snapshot/data/train-0.parquet", {"image": cells(RED), "text": ["A red disc, on white."]})
    write_parquet("snapshot/data/test-0.parquet", {"image": cells(BLUE), "text": ["blue"]})
    write_files("snapshot", {"README.md": "![](assets/fig1.png)", "assets/fig1.png": BLUE, "preview.png": BLUE})
    train = {"data/train-0.parquet/row-000000": (255, ["a red disc, on white."])}
    assert pack("hf://datasets/ann/faces") == train | {"data/test-0.parquet/row-000000": (0, ["blue"])}
    assert pack("hf://datasets/ann/faces@v2/data/train*", "train") == train
    patterns = ["data/train*", "data/train*/*"]
    assert asked[1] == ("ann/faces", {"repo_type": "dataset", "revision": "v2", "allow_patterns": patterns})
    for source, message in {
        "hf://datasets/ann/other": "404.*\n.*huggingface.co/datasets/ann/other",
        "hf://datasets/ann/faces/dev": "no file in dev",
        "hf://ann": "names no dataset",
        "ann/faces": "write hf://datasets/ann/faces",
    }.items():
        with pytest.raises(UserError, match=message):
            pack(source, "failed")


def test_a_parquet_file_without_pictures_is_a_table_or_a_dump():
    write_parquet("art/metadata.parquet", {"file_name": ["1.png"], "tags": [["smile"]]})
    assert pack(write_files("art", {"1.png": RED, "2.png": BLUE})) == {"1.png": (255, ["smile"]), "2.png": (0, [])}
    dump = write_parquet("posts.parquet", {"id": [1, 2], "rating": ["e", "g"], "tag_string": ["", "1girl solo"]})
    assert pack("art", "rated", metadata=dump) == {"2.png": (0, ["1girl", "solo"])}
    with pytest.raises(UserError, match="no column of pictures"):
        pack(dump, "failed")


def test_a_folder_of_archives(monkeypatch):
    monkeypatch.setattr(sources, "_OPEN_AT_ONCE", 1)
    files = {"tags.csv": "file,tags\nch1/1.png,hat", "ch3.zip.json": '{"nsfw": true}', "cover.png": RED}
    write_files("art", files | {"cut.cbz": b"PK", "cut.parquet": b"PAR1", "ch5.cbr": b"Rar!"})
    write_zip("art/ch1.cbz", {"1.png": RED})
    write_tar("art/ch2.tar.gz", {"1.png": BLUE, "1.txt": "smile"}, "w:gz")
    write_zip("art/ch3.zip", {"1.png": RED})
    assert pack("art") == {"ch1.cbz/1.png": (255, ["hat"]), "ch2.tar.gz/1.png": (0, ["smile"])}
    found = reasons()
    assert found["ch3.zip/1.png"] == "rated explicit" and found["cover.png"].startswith("a preview")
    assert all(found[name].startswith("damaged") for name in ("cut.cbz", "cut.parquet"))
    assert "Extract it" in found["ch5.cbr"] and open_dataset("art").index.tag_counts() == {"hat": 1, "smile": 1}


def test_names_in_a_windows_code_page(monkeypatch, caplog):
    stored = write_zip("art.zip", {"abcd.png": RED, "b.png": BLUE, "t.csv": "file,tags\n表情.png,smile\nb.png,hat"})
    stored.write_bytes(stored.read_bytes().replace(b"abcd", "表情".encode("cp932")))  # its second byte is a backslash
    assert len(pack(stored)) == 2 and "ANIGEN_ZIP_ENCODING" in caplog.text
    monkeypatch.setenv("ANIGEN_ZIP_ENCODING", "cp932")
    assert pack(stored) == {"b.png": (0, ["hat"]), "表情.png": (255, ["smile"])}
    monkeypatch.setenv("ANIGEN_ZIP_ENCODING", "japan")
    with pytest.raises(UserError, match="ANIGEN_ZIP_ENCODING=japan"):
        pack(stored)


def samples(path):
    dataset = open_dataset(path)
    return [(dataset.picture_bytes(i), dataset.index.tags(i)) for i in range(len(dataset))]


@pytest.mark.parametrize("kind", ["gz", "xz", "bz2", "zst"])
def test_compressed_shards_are_read_as_plain_ones(kind):
    if kind == "zst":
        pytest.importorskip("compression.zstd")
    for i, picture in enumerate((RED, BLUE)):
        files = {"k.png": picture, "k.mask.png": RED, "k.cls": str(i), "k.pyd": "", "n.png": RED, "n.txt": "nsfw"}
        write_tar(f"shards/00{i}.tar.{kind}", files, f"w:{kind}")
    expected = [(RED, ["class 0"]), (BLUE, ["class 1"])]
    assert samples("shards") == samples(f"shards/00{{0..1}}.tar.{kind}") == expected
    assert samples(f"shards/001.tar.{kind}") == expected[1:]


ROWS = {"key": ["1", "2", "3"], "caption": ["hat", "solo", "smile"], "nsfw": ["UNLIKELY", "NSFW", "UNLIKELY"]}
POSTS = [
    {"id": i, "rating": rating, "tags": [tag]} for i, rating, tag in zip((1, 2, 3), "geg", ROWS["caption"], strict=True)
]


@pytest.mark.parametrize(
    "files",
    [
        {"tags.csv": "file,tags\n1.png,hat\n2.png,explicit\n3.png,smile"},
        {"metadata/posts.jsonl": "\n".join(map(json.dumps, POSTS))},
        {"captions.json": json.dumps({"1.png": "hat", "2.png": "nsfw", "3.png": "smile"})},
        {"000.parquet": slice(2), "001.parquet": slice(2, 3)},
    ],
    ids=lambda files: next(iter(files)),
)
def test_metadata_beside_shards(files):
    write_tar("s/000.tar", {"1.png": RED, "2.png": RED}), write_tar("s/001.tar.gz", {"3.png": BLUE}, "w:gz")
    write_files("s", {"000_stats.json": '{"count": 2}', "sizes.json": "{", "other.csv": "file,tags\nz.png,cat"})
    assert len(samples("s")) == 3  # and that index is not used again
    for name, content in files.items():
        if isinstance(content, slice):
            write_parquet(f"s/{name}", {column: values[content] for column, values in ROWS.items()})
        else:
            write_files("s", {name: content})
    assert samples("s") == samples("s/*.tar*") == [(RED, ["hat"]), (BLUE, ["smile"])]
    assert samples("s/000.tar") == [(RED, ["hat"])]


@pytest.mark.slow
def test_data_opens_without_the_libraries_of_those_formats():
    write_tar("s/000.tar", {"1.png": RED})
    write_files(".", {"s/000.parquet": "PAR1", "art/1.png": RED})
    code = f"""import sys; sys.path.insert(0, {str(ROOT)!r})
sys.modules.update(dict.fromkeys(["pyarrow", "pillow_heif", "pillow_jxl", "webdataset"]))
from anigen.data.loading.opening import open_dataset
assert len(open_dataset("s")) == len(open_dataset("art")) == 1"""
    subprocess.run([sys.executable, "-c", code], check=True)
