"""`rank` on pretrained features, and `find`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import data_prep
from anigen import UserError
from anigen.data.loading.opening import open_dataset
from anigen.metrics.descriptions import Describer
from anigen.pretrained import hub
from tests.support.helpers import command, encoded, flat, packed, write_drawings, write_files, write_tar

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200), "grey": (128, 128, 128)}


def speckled(colour, seed):
    grain = np.random.default_rng([seed, *COLOURS[colour]]).normal(0, 15, (16, 16, 3))
    return Image.fromarray((grain + COLOURS[colour]).clip(0, 255).astype(np.uint8))


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Six pictures of each colour, with a cache of their own."""
    monkeypatch.setenv("ANIGEN_CACHE", str(tmp_path / "cache"))
    write_files("art", {f"{name}-{i}.png": encoded(speckled(name, i)) for name in COLOURS for i in range(6)})
    return data_prep.pack("art", "data", resolution=16).path


@pytest.fixture
def described(monkeypatch):
    """How many pictures each call of the network took."""
    counts, call = [], Describer.__call__
    monkeypatch.setattr(Describer, "__call__", lambda self, x: (counts.append(len(x)), call(self, x))[1])
    return counts


def test_junk_comes_first_and_only_new_pictures_are_described(data, extractor, described, monkeypatch):
    monkeypatch.setattr("anigen.metrics.oddness.REFERENCES", 20)
    first = data_prep.rank(data, extractor=extractor)
    assert data_prep.rank(data=data, extractor=extractor).ranked == first.ranked and described == [
        24,
        12,
        12,
    ]  # with the blends
    data_prep.pack(write_files("art", {"flat.png": flat("red")}), data)
    command("rank", data=data, extractor=extractor, batch=5)
    assert data_prep.prune(data, count=1).excluded == [packed(data)["flat.png"]["key"]] and described[3:] == [1, 12]


def test_a_dissolve_comes_first_though_it_lies_between_the_others(extractor, monkeypatch):
    """Here a description says only how much the pixels vary, and no distance takes part."""
    monkeypatch.setattr("anigen.metrics.oddness._MEASURED", {})
    monkeypatch.setattr(
        Describer,
        "__call__",
        lambda self, x: x.flatten(1).float().std(1, keepdim=True).expand(-1, sum(self._widths)).half(),
    )
    pictures = np.random.default_rng(0).integers(0, 256, (20, 16, 16, 3), np.uint8)
    pictures[7] = pictures[7] // 2 + pictures[7, ::-1] // 2
    write_files("art", {f"{i}.png": encoded(Image.fromarray(each)) for i, each in enumerate(pictures)})
    assert data_prep.rank(data="art", out="out", extractor=extractor).ranked[0].source == "7.png"


def test_a_picture_that_is_brought_back_is_spared_by_later_rankings(data, extractor):
    worst, second = (row.key for row in data_prep.rank(data, extractor=extractor).ranked[:2])
    data_prep.prune(data, list=[worst])
    data_prep.prune(data, list={worst: "keep"})
    assert data_prep.prune(data, count=1).excluded == [second]


def test_a_failed_download_ranks_first(extractor):
    files = {f"{i}.png": encoded(speckled("red", i)) for i in range(12)} | {"5.png": b"<html>"}
    tar = write_tar("shards/0.tar", files).parent
    assert data_prep.rank(data=tar, out="out", extractor=extractor).ranked[0].key == open_dataset("shards").key(5)


@pytest.mark.slow
def test_a_run_joins_in_and_ranks_alone_without_a_network(dataset, gan, extractor, monkeypatch, caplog):
    def ranked(**settings):
        found = data_prep.rank(data=dataset, out="out", device="cpu", **settings)
        return json.loads(Path("out/ranking.json").read_text())["score"], found.ranked

    alone, features = ranked(run=gan, pretrained=False), dict(row[::2] for row in ranked(extractor=extractor)[1])
    name, both = ranked(run=gan, extractor=extractor)
    assert name == "joined" and all(row.score >= features[row.key] for row in both)
    assert any(row.score > features[row.key] + 0.1 for row in both)
    with pytest.raises(UserError, match="extractor=art"):
        ranked(run=gan, extractor=write_drawings(Path("art"), 1))

    def offline(*_, **__):
        raise UserError("No connection.")

    monkeypatch.setattr(hub, "load", offline)
    assert ranked(run=gan) == alone and "discriminator alone" in caplog.text
    with pytest.raises(UserError, match="No connection"):
        ranked()


def test_matches_are_tagged_or_kept_for_training_and_outlast_packing(data, extractor):
    write_files("like", {"a, b.png": encoded(speckled("red", 10).resize((32, 32), 0)), "a.txt": "no picture"})
    keys = {source: each["key"] for source, each in packed(data).items()}
    like = ["like", speckled("red", 11), keys["red-3.png"]]
    found = data_prep.find(data, like, unlike="art/grey-0.png", extractor=extractor, tag="Akane", only=True)
    assert set(found.matches) == {keys[f"red-{i}.png"] for i in range(6)} and found.page is None
    assert found.ranked[-1].source.startswith("grey")
    shutil.move("art/red-0.png", "art/moved.png")
    data_prep.pack("art", data, overwrite=True)
    dataset = open_dataset(str(data))
    assert [dataset.index.tags(i) for i in dataset.kept] == [["akane"]] * 6 and dataset.index.tag_counts() == {
        "akane": 6
    }


def test_the_commands_page_starts_with_the_whole_answer(data, extractor):
    command("find", data=data, like="art/blue-0.png,art/blue-1.png", count=4, extractor=extractor)
    text = Path("samples/matches.html").read_text(encoding="utf-8")
    decisions = json.loads(text.partition('type="application/json">')[2].partition("</script>")[0])["decisions"]
    kept = [source for source, each in packed(data).items() if decisions[each["key"]] == "keep"]
    assert len(kept) == 4 and all(source.startswith("blue") for source in kept)
    assert not (data / "exclusions.json").exists()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("rank", {"data": None}, "data= is required"),
        ("rank", {"score": "low_logit"}, "run="),
        ("rank", {"pretrained": False}, "run="),
        ("find", {"like": []}, "like="),
        ("find", {"like": "absent.png"}, "no file, no folder, and no key"),
        ("find", {"like": "data/manifest.json"}, "Cannot read manifest.json"),
        ("find", {"like": "art/red-0.png", "data": "art", "tag": "a"}, "not a dataset"),
    ],
)
def test_mistakes(data, name, settings, message):
    with pytest.raises(UserError, match=message):
        getattr(data_prep, name)(**{"data": data} | settings)
