"""When the Hub cannot be reached, the message's way on works."""

import re
import shutil
from pathlib import Path

import pytest

import data_prep
from anigen.pretrained.tagger import Tagger
from anigen.runtime.errors import UserError
from tests.support.scenes import crop, write_figures


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: Path("absent").read_bytes())


def test_the_detectors_message_links_to_the_model_and_to_a_cascade(seen):
    with pytest.raises(UserError) as refusal:
        data_prep.crop(write_figures("art", [0]), "out", device="cpu")
    model, cascade = re.findall(r"https://\S+", message := str(refusal.value))
    assert re.fullmatch(r"https://huggingface.co/deepghs/anime_face_detection/resolve/\w{40}/.*/model.pt", model)
    shutil.copy("cascade.xml", cascade.rpartition("/")[2])
    advised = dict(word.split("=") for word in message.partition(" and add ")[2].split())
    assert crop(crop__min_colour=0, **advised) and seen


def test_the_taggers_message_lists_the_files_that_make_a_local_copy(tagger):
    with pytest.raises(UserError, match=r"https://huggingface\.co/someone/tagger/tree/main") as refusal:
        Tagger("someone/tagger", "cpu")
    Path("copy").mkdir()
    for name in re.search(r"Get (.*) from https", str(refusal.value))[1].split(", "):
        shutil.copy(Path(tagger, name), "copy")
    assert Tagger("copy", "cpu").loaded[1]
