"""Tags, captions and classes as other tools write them."""

import contextlib
import json
import logging

import pytest

from anigen.data.metadata import captions, tagging
from anigen.data.metadata.catalog import Catalog
from anigen.data.metadata.selection import Selection
from anigen.data.sources import stream_source
from tests.support.helpers import write_files

HAIR = ["1girl", "blue hair", "smile"]
WD = {"general": 0.9, "sensitive": 0.4, "questionable": 0.0, "explicit": 0.0}
SCORES = {"1girl": 0.99, "blue_hair": 0.8, "smile": 0.4, "hat": 0.1}


def selected(files, pictures=("a.png", "b.png"), **settings):
    """Each selected picture's tags, read a folder at a time as `crop` does."""
    files = {name: each if isinstance(each, str | bytes) else json.dumps(each) for name, each in files.items()}
    with (
        stream_source(write_files("source", dict.fromkeys(pictures, b"") | files)) as entries,
        contextlib.closing(Catalog(entries, Selection(**settings))) as catalog,
    ):
        return {entry.name: each.tags[entry.name] for each in catalog.taggings() for entry in each.pictures}


@pytest.mark.parametrize(
    "text",
    [
        "1girl ||| blue hair;;;smile",
        "1girl, ||| blue hair, BREAK smile |||",
        "1girl, (blue hair:1.2), (smile)",
        "((((1girl)))), {{blue hair}}, [smile], (hat:0), <lora:aoi_v2:0.8>",
        "(1girl, (blue hair:1.1), smile:1.3)",
        "1girl, 1.5::blue hair, smile ::",
        "1girl, {blue hair|smile}",
        "general:0.9, sensitive:0.4, 1girl:0.99, blue_hair: 0.8, smile:0.4, hat:0.1",
        "(1girl:0.992), (blue_hair:0.8), (smile:0.4), (explicit:0.001)",
        "1girl blue_hair\r\nsmile\r\n",
        "1girl (blue_hair:1.2) {smile}",
        "general:1girl general:blue_hair general:smile",
        "1girl\nblue hair\nsmile",
        "1girl, blue hair\n1girl, smile",
        "1girl, blue hair, smile\nNegative prompt: hat, blurry\nSteps: 20, Sampler: Euler a, Seed: 1",
        "1girl, blue hair\n---===--- # the second\nsmile",
        "1girl;blue hair;smile",
        "```text\n1girl，（blue hair：1.2），smile\n```",
        "1girl | blue hair | smile",
        "1girl\t0.99\nblue_hair\t0.8\nsmile\t0.4\nhat\t0.1\n",
        "1girl (99%), blue hair (80.5%), smile (40%), hat (1%)",
        "(0.998) 1girl\r\n(0.800) blue_hair\r\n(0.500) smile",
    ],
)
def test_markup_is_no_part_of_a_tag(text):
    assert captions.read(text) == HAIR


@pytest.mark.parametrize(
    "expected",
    [
        ["a girl with long, blue hair, smiling at the camera"],
        ["A girl with long, blue hair, smiling at the camera."],
        ["Hatsune Miku, a singer, stands on a stage. She holds a leek, and smiles."],
        ["Ein Mädchen mit langen, blauen Haaren."],
        ["青い髪の少女が、笑っている。"],
        ["a photo of aoi_chan in a park"],
        ["ohwx", "a woman with long, blue hair", "hat"],
        ["Anime-style drawing of a girl with long, flowing hair, set against a sunset"],
        ["black and white", "sketch", "steins;gate", ";d", "web 1.0", "100%"],
        ["that time i got reincarnated as a slime", "rimuru", "hand on the wall"],
        ["aoi", "a girl with long, blue hair.", "1girl", "smile"],
        ["1girl", "solo", "The girl, who smiles, has blue hair.", "hat"],
        ["a photo of aoi", "blue hair", "looking to the side", "hat"],
        ["the legend of zelda", "link", "looking to the side", "c.c."],
        ["a certain magical index", "hand on the wall", "bowser jr."],
        ["holo (spice and wolf)", ":(", "tv (4:3)", ":)", "(o) (o)", "16:9", "(9)", "fate/stay night [ubw]", "|_|"],
    ],
)
def test_a_sentence_stays_one_caption_and_tags_stay_tags(expected):
    normal = list(map(captions.tags.normalise, expected))
    assert captions.read(", ".join(expected)) == captions.read(captions.written(normal)) == normal


def test_lines_of_spaced_tags_and_lines_of_one():
    grabber = "copyright:some_show character:aoi\nrating:safe\nsolo smile"
    assert captions.read(grabber) == ["copyright:some show", "character:aoi", "rating:safe", "solo", "smile"]
    assert captions.read("1girl solo smile") == ["1girl", "solo", "smile"]
    assert captions.read("blue hair\ntitle:my_cat sleeps") == ["blue hair", "title:my cat sleeps"]


POST = {"id": 900, "rating": "g", "tags": HAIR}


@pytest.mark.parametrize(
    "files",
    [
        {"a.png.tags.txt": "\n".join(HAIR), "a.png.notes.txt": "ask Ann"},
        {"a.my_tags.txt": "\n".join(HAIR)},
        {"a.png.json": {"hydrus": {"my tags": HAIR, "urls": ["https://example.com/1"], "notes": {"tags": ["late"]}}}},
        {"tags/a.png.txt": "\n".join(HAIR)},
        {"a.json": {"ratings": WD, "tags": {"1girl": 0.9, "blue_hair": 0.8}, "characters": {"smile": 0.9, "aoi": 0.1}}},
        {"t.csv": "file,tag,confidence\n" + "".join(f"a.png,{tag},{score}\n" for tag, score in SCORES.items())},
        {
            "annotations/coco.json": {
                "images": [{"id": 7, "file_name": "a.png"}],
                "annotations": [{"image_id": 7, "caption": tag} for tag in HAIR],
            }
        },
        {"a.json": [WD, SCORES]},
        {"a.json": [WD | {"explicit": None}, {tag: str(score) for tag, score in SCORES.items()}]},
        {"a.json": WD | SCORES},
        {"a.json": {"rating": WD, "general": SCORES, "character": {}}},
        {"a.json": {"tags": [{"tag": tag, "confidence": score} for tag, score in SCORES.items()]}},
        {"a.json": {"tags": list(SCORES.items())}},
        {"meta_cap.json": {"a": {"tags": "blue hair, smile", "caption": "1girl"}}},
        {"meta/meta_lat.json": {"D:\\art\\a.png": {"tags": ", ".join(HAIR), "train_resolution": [8, 8]}}},
        {"captions.json": {"a.png": ", ".join(HAIR)}},
        {"meta/list.json": {"version": 1, "images": [{"file": "a.png", "tags": HAIR}]}},
        {"meta/train.jsonl": '{"image_path": "/home/ann/a.png", "caption": "1girl, blue hair, smile"}'},
        {"_classes.csv": "filename, 1girl, Unlabeled, blue hair, smile\na.png, 1, 0, 1, 1\nb.png, 0, 1, 0, 0"},
        {"t.csv": "file,1girl,blue_hair,paid,smile,width\na.png,TRUE,yes,TRUE,1,64\nb.png,FALSE,,TRUE,-1,64"},
        {"t.csv": "file;general;explicit;1girl;blue_hair;smile\na.png;0,9;0;0,99;0,8;0,4\nb.png;1;0;0,1;0;0,3"},
        {"t.csv": "file,subject,Hair Colour,mood\na.png,1girl,blue,smile\nb.png,NA,nan,#N/A"},
        {"t.csv": "file,tags\na.png,['1girl' 'blue_hair' 'smile']\nb.png,null"},
    ],
    ids=str,
)
def test_each_dialect_gives_the_same_tags(files):
    assert selected(files) == {"a.png": HAIR, "b.png": []}


@pytest.mark.parametrize("indent", [None, 4])
def test_appended_posts_are_matched_by_their_file_names(indent):
    posts = [POST | {"filename": f"900_p{page}", "rating": rating} for page, rating in enumerate("ge")]
    files = {"metadata.json": "".join(json.dumps(post, indent=indent) for post in posts)}
    assert selected(files, ["900_p0.png", "900_p1.png", "other/900_p0.png"]) == {"900_p0.png": HAIR}


@pytest.mark.parametrize(
    ("files", "a", "b"),
    [
        ({"dataset.json": {"labels": [["a.png", 0], ["b.png", 1]]}}, ["class 0"], ["class 1"]),
        ({"dataset.json": {"labels": [["a.png", [0.5, 1.0]]]}}, [], []),
        ({"dataset.json": {"labels": [["a.png", 0], ["b.png", 1]]}, "b.txt": "hat"}, ["class 0"], ["hat"]),
        ({"dataset.json": {"labels": [["a.png", [0.0, 1.0]], ["b.png", [1.0, 0.0]]]}}, ["class 1"], ["class 0"]),
        ({"dataset.json": {"labels": None}}, [], []),
        ({"a.cls": "0\n", "b.json": {"label": 7}}, ["class 0"], ["class 7"]),
        ({"t.csv": "file,label\na.png,0\nb.png,1"}, ["class 0"], ["class 1"]),
        ({"t.csv": "file,aoi,beni\na.png,1,0\nb.png,0,1"}, ["aoi"], ["beni"]),
        ({"t.csv": "file,hair,eye\na.png,blue,red\nb.png,ponytail,"}, ["blue hair", "red eyes"], ["ponytail"]),
        ({"t.csv": "file,髪色,目\na.png,青,赤\nb.png,赤,青"}, ["青 髪", "赤 目"], ["赤 髪", "青 目"]),
        ({"t.csv": "file,smile\na.png,1\nb.png,#DIV/0!\ngone.png,0"}, ["smile"], []),
        ({"t.csv": "file,done,blurry\na.png,1,1\nb.png,0,1"}, [], []),
        ({"todo.csv": "file,action\na.png,remove\nb.png,redraw the hair"}, [], []),
        ({"todo.csv": "file,reason\ngone.png,blurry"}, [], []),
        ({"boxes.json": [{"image": "a.png", "label": [{"x": 1, "rectanglelabels": ["face"]}]}]}, [], []),
    ],
    ids=str,
)
def test_classes_and_what_only_looks_like_them(files, a, b):
    assert selected(files) == {"a.png": a, "b.png": b}


def test_class_folders_stand_in_for_missing_captions():
    expected = {
        "img/10_aoi girl/0.png": ["aoi girl"],
        "img/10_aoi girl/1.png": ["smile"],
        "train/Beni_Girl/0.png": ["beni girl"],
        **{
            f"{name}/0.png": []
            for name in ("train/images", "train/Unlabeled", "01_intro", "2024_trip", "3_client ann", "miku")
        },
    }
    files = {"img/10_aoi girl/1.txt": "smile"}
    assert selected(files, expected) == expected
    assert selected(files, expected, folder_tags=False)["img/10_aoi girl/0.png"] == []
    asked = selected(files, expected, folder_tags=True)
    assert (asked["miku/0.png"], asked["img/10_aoi girl/1.png"]) == (["miku"], ["smile", "aoi girl"])


def test_captions_in_a_folder_beside_the_pictures():
    files = {"x/captions/a.txt": "hat", "y/captions/a.txt": "smile"}
    assert selected(files, ["x/images/a.png", "y/a.png"]) == {"x/images/a.png": ["hat"], "y/a.png": ["smile"]}


def test_masks_are_not_pictures():
    pictures = "a.png", "a-masklabel.png", "a-condlabel.png", "a.depth.png", "a.normal.png", "fox_mask.png"
    assert selected({"a.txt": "smile"}, pictures) == {"a.png": ["smile"], "a.normal.png": [], "fox_mask.png": []}


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "solo, 1.2::explicit::"},
        {"a.txt": "solo ||| rating: explicit"},
        {"a.png.json": {"hydrus": {"all": ["solo", "rating:explicit"]}}},
        {"a.json": {"browsingLevel": 8}, "b.json": {"nsfwLevel": "None", "browsingLevel": 1}},
        {"a.json": {"file": {"nsfwLevel": 8}}, "b.json": {"file": {"nsfwLevel": 1}, "model": {"nsfwLevel": 31}}},
        {"a.json": [{"general": "0.1", "explicit": "0.9"}, {"solo": "0.9"}]},
        {"a.txt": "general 0.1\nexplicit 0.9", "b.txt": "general\t0.9\nexplicit\t0.1"},
        {"metadata/a.png.json": POST | {"rating": "e"}, "metadata/b.png.json": POST},
        {"captions.json": {"a.png": "nsfw, solo"}},
    ],
    ids=str,
)
def test_ratings_in_those_dialects(files):
    assert list(selected(files)) == ["b.png"]


def test_broken_json_is_named(caplog):
    assert selected({"meta_cap.json": '{"a": {"tags": "hat"},}'})["a.png"] == []
    assert "Took no tags from meta_cap.json: it is not valid JSON" in caplog.text


def test_a_clause_of_a_sentence_can_be_banned():
    assert list(selected({"a.txt": "A girl in a park, blue hair."}, ban="blue hair")) == ["b.png"]


def test_where_tags_came_from_is_said_with_an_example(caplog):
    caplog.set_level(logging.INFO, "anigen")
    selected({"a.txt": "Blue_Hair, smile", "b.txt": "nsfw"}, ["a.png", "b.png", "5_aoi/c.png", "5_aoi/d.png"])
    assert 'Tags of 1 picture come from caption files: a.txt gives a.png "blue hair", "smile".' in caplog.messages
    assert 'Tags of 2 pictures come from kohya\'s class folders: 5_aoi/ gives 5_aoi/c.png "aoi".' in caplog.messages


@pytest.mark.parametrize("written", ["/home/ann/{}/0.png", "0.png"])
def test_equal_file_names_take_linear_work(written, monkeypatch):
    calls, folded = [], tagging.folded
    monkeypatch.setattr(tagging, "folded", lambda path: calls.append(path) or folded(path))
    rows = "".join(f"{written.format(i)},tag {i},safe\n" for i in range(200))
    files = {"t.csv": f"file,tags,nsfw\nx.png,solo,safe\n{rows}"}
    found = selected(files, ["x.png", *(f"{i}/0.png" for i in range(200))])
    assert found["7/0.png"] == ["tag 7"] * ("{}" in written) and len(calls) < 20 * 200
