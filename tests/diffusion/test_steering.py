"""Weighted prompts, and picture to picture."""

import numpy as np
import pytest
import torch
from PIL import Image

import anigen
from anigen.data.metadata.tags import Vocabulary
from anigen.diffusion import config, weighting
from anigen.diffusion.model import DiffusionModel
from anigen.pretrained.text import TextEncoder
from tests.support.helpers import command, refused

TAGS = Vocabulary(dict.fromkeys(["blue hair", "miku (append)", ":d", ":)", ">:(", "^_^", "(o:3)", "tv (4:3)", "1"], 1))


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("(Blue_Hair: 1.3), :d", {"blue hair": 1.3, ":d": 1}),
        ("miku (append), (o:3), tv (4:3), :)", {"miku (append)": 1, "(o:3)": 1, "tv (4:3)": 1, ":)": 1}),
        ("(miku (append):.5), (:d:2), (^_^:0), (1:2)", {"miku (append)": 0.5, ":d": 2, "^_^": 0, "1": 2}),
        (r"(miku \(append\):2)", {"miku (append)": 2}),
        ("(:):2), >:(, (>:(:3)", {":)": 2, ">:(": 3}),
        ("((blue hair:2), :d:1.5)", {"blue hair": 3, ":d": 1.5}),
        ("((o:3):2), (tv (4:3):2)", {"(o:3)": 2, "tv (4:3)": 2}),
        ("blue_hair (miku_(append):2) :d", {"blue hair": 1, "miku (append)": 2, ":d": 1}),
    ],
)
def test_weights_are_told_from_a_tags_own_punctuation(prompt, expected):
    parsed = weighting.parse_tags(prompt, TAGS)
    assert weighting.tag_weights(parsed, TAGS) == {TAGS.ids[tag]: weight for tag, weight in expected.items()}
    assert weighting.parse_tags(", ".join(parsed), TAGS) == parsed


@pytest.mark.parametrize(
    ("prompt", "message"),
    [("(blue hiar:2)", 'Unknown tag "blue hiar"'), ("(blue hair:-1)", "negative="), ("(blue hair:13)", "from 0 to 5")],
)
def test_a_bad_weighted_tag_is_named(prompt, message):
    with pytest.raises(anigen.UserError, match=message):
        weighting.parse_tags(prompt, TAGS)


def test_a_weight_in_free_text_scales_the_difference_that_its_words_make(text_encoder):
    encoder = TextEncoder(str(text_encoder), "text")
    text = {"text": str(text_encoder), "text_width": encoder.width, "text_checksum": encoder.checksum}
    model = DiffusionModel(config.Config.parse(config.defaults("tiny", (8, 8), 9).model | text), (8, 8), Vocabulary({}))
    prompts = "a (red:1.5) girl", "a (red:0) girl", "a red girl", "a girl", "(a girl:2)"
    heavy, absent, usual, without, doubled = model.conditions(list(map(model.parse, prompts)))
    torch.testing.assert_close((heavy, absent, doubled), (without.lerp(usual, 1.5), without, 2 * without))
    assert weighting.text_weights(model.parse(r"wide (16:9), \(a:2\)")) == {"wide (16:9), (a:2)": 1}


def test_weights_reach_the_picture_and_its_record(trained):
    def drawn(prompt, negative=""):
        return anigen.sample(trained, prompt, 0, negative=negative, steps=2)[0]

    heavy = drawn("(Smile:2)")
    assert anigen.read_settings(heavy)["prompt"] == "(smile:2)"
    pictures = [heavy, drawn("smile"), drawn("smile", "(smile:2)"), drawn("smile", "smile")]
    assert len({each.tobytes() for each in pictures}) == 4
    assert drawn("(smile:1)").tobytes() == pictures[1].tobytes()


def test_strength_runs_from_the_picture_to_a_plain_sample(trained):
    model, picture = anigen.load(trained), Image.new("RGB", (64, 32), "blue")
    picture.paste((200, 40, 40), (12, 0, 52, 32))  # only this is within the central square
    picture.save("in.png")
    drawn = [np.asarray(next(model.repaint(picture, strength=each, steps=3))) for each in (0.001, 0.3, 0.7, 1)]
    errors = [np.abs(each.astype(int) - (200, 40, 40)).mean() for each in drawn]
    assert errors == sorted(errors) and errors[0] < 2 and np.array_equal(drawn[3], model.sample(steps=3)[0])
    command("sample", run=trained, image="in.png", strength=0.3, steps=3, seeds=0, out="out")
    assert np.array_equal(Image.open("out/000000.png"), drawn[1])
    with refused("made with strength=0.3"):
        command("sample", run=trained, image="in.png", strength=0.4, steps=3, seeds=0, out="out")
    with refused("Name one with image="):
        command("sample", run=trained, strength=0.3)


def test_strength_also_applies_inside_a_mask(trained):
    model, picture, mask = anigen.load(trained), Image.new("RGB", (16, 16), (200, 40, 40)), Image.new("L", (16, 16))
    mask.paste(255, (4, 4, 12, 12))
    light, full = (next(model.repaint(picture, mask, steps=2, **given)) for given in ({"strength": 0.02}, {}))
    light, full = (np.abs(np.subtract(each, picture, dtype=int)) for each in (light, full))
    assert 0 < 4 * light.sum() < full.sum() and not light[:4].any()
