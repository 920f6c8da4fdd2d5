"""Rounds that keep samples and edit their tags."""

import json
from pathlib import Path

import pytest

import data_prep
from anigen import UserError
from anigen.data.loading.mixing import mixed
from anigen.data.loading.opening import open_dataset
from tests.support.helpers import command, flat, packed, write_files

TAGS = {"blue": "sky, sea", "gold": "", "lime": "grass, sky", "red": "rose"}


@pytest.fixture
def keys():
    """Of the dataset in data/, by colour."""
    write_files("art", {f"{name}.png": flat(name) for name in TAGS} | {f"{name}.txt": TAGS[name] for name in TAGS})
    data_prep.pack("art", "data", resolution=16)
    return {Path(source).stem: each["key"] for source, each in packed("data").items()}


def tags_of(dataset):
    return [", ".join(dataset.index.tags(i)) for i in range(len(dataset))]


def test_keep_brings_a_picture_back_and_undo_takes_that_back(keys):
    data_prep.prune("data", list=[keys["red"], keys["blue"]])
    assert json.loads(Path("data/exclusions.json").read_text())["format"] == 1
    for restored in ([keys["red"]], []):
        result = data_prep.prune("data", list={keys["red"]: "keep"})
        assert (result.restored, result.kept, len(result.rounds)) == (restored, 3, 2)
    assert data_prep.prune("data", list=[keys["red"]]).excluded == [keys["red"]]
    assert [data_prep.prune("data", undo="last").kept for _ in range(3)] == [3, 2, 4]


def test_edits_apply_in_order_and_reach_mixes_triggers_and_copies(keys):
    before = open_dataset("data")
    command("retag", data="data", having="sky", remove="sea,sky", add="Blue_Sky")
    assert data_prep.retag("data", list=[keys["gold"], keys["blue"]], add=["sea"]).changed == {
        keys["gold"]: ["sea"],
        keys["blue"]: ["blue sky", "sea"],
    }
    assert (
        not data_prep.retag("data", remove="absent").changed and not data_prep.retag("data", list=[], add="x").changed
    )
    dataset, edited = open_dataset("data"), ["blue sky, sea", "sea", "grass, blue sky", "rose"]
    assert tags_of(dataset) == edited and dataset.index.tag_counts() == {"blue sky": 2, "sea": 2, "grass": 1, "rose": 1}
    assert dataset.contents != before.contents == dataset.stored_contents
    both = mixed(dataset.tagged(["mine"]), "data:0.5")
    assert tags_of(both) == [f"mine, {each}" for each in edited] + edited
    assert len(data_prep.prune("data", compact="copy").rounds) == 2 and tags_of(open_dataset("copy")) == edited
    data_prep.prune("data", undo=1)
    assert tags_of(open_dataset("data")) == ["sky, sea", "sea", "grass, sky", "rose"]


def test_edits_survive_packing_again_and_say_when_they_cannot(keys, caplog):
    Path("list.csv").write_text(f"key,decision\n{keys['red']},keep\n{keys['lime']},keep\n{keys['blue']},drop\n")
    data_prep.retag("data", list="list.csv", add="mine")
    Path("art/red.png").rename("art/a.png")
    write_files("art", {"a.txt": "tulip", "lime.png": flat("green")})
    data_prep.pack("art", "data", overwrite=True)
    assert tags_of(open_dataset("data")) == ["tulip, mine", "sky, sea", "", "grass, sky"]
    assert "Edits of tags could not be carried over for 1 sample" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "add= or remove="),
        ({"add": "a", "remove": "A"}, "in add= and in remove="),
        ({"add": "a", "having": "skye"}, "nearest: sky"),
        ({"add": "a", "list": ["absent"]}, "such as absent"),
        ({"add": "a", "data": "art"}, "not a dataset"),
    ],
)
def test_retagging_mistakes(keys, settings, message):
    with pytest.raises(UserError, match=message):
        data_prep.retag(**{"data": "data"} | settings)
    assert not list(Path().rglob("exclusions.json"))
