"""Strengths, and their calibration."""

import itertools
import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import anigen
from anigen.runtime.errors import UserError
from anigen.stylegan import stored
from anigen.stylegan.adaptation import Adaptation
from anigen.stylegan.editing import calibration, gauge, reporting
from anigen.stylegan.edits import Edit, Part


def adaptation_for(model):
    width = model.config.w_dim
    return Adaptation(torch.zeros(width), torch.randn(width, 2), torch.randn(2, 6, width))


@pytest.mark.parametrize(("strength", "move"), [(0, 0), (0.5, 4), (1, 8), (2, 18), (-1, -10)])
def test_the_adaptation_applies_only_on_the_way_to_strength_one(strength, move):
    adaptation = Adaptation(torch.ones(1), torch.tensor([[100.0]]), torch.tensor([[[-2.0]]]))  # -2 above the centre
    a, b = Part("a", strength / 2, torch.tensor([[10.0]]), adaptation), Part("b", -50, torch.ones(1, 1), None)
    assert [Edit(parts)(torch.tensor([[3.0]]), 2) for parts in ([a, b], [b, a])] == [3 + move - 100] * 2


def test_the_region_is_where_the_examples_plainly_differ_and_a_shared_tint_outside_it_costs_most():
    plain, positive = torch.zeros(2, 3, 10, 10), torch.full((3, 10, 10), 0.1)
    positive[:, :4] = 1
    region = gauge.region(positive, plain[0])
    assert region[:4].eq(1).all() and not region[4:].any() and not gauge.region(positive, positive).any()
    inside, outside = plain.clone(), plain.clone()
    inside[:, :, :2], outside[:, :, -2:] = 0.5, 0.5
    opposed = outside * torch.tensor([1, -1])[:, None, None, None]
    costs = [calibration.harm(each, plain, region) for each in (plain, inside, opposed, outside)]
    assert all(less < more for less, more in itertools.pairwise(costs))


@pytest.mark.slow
def test_strength_one_brings_pictures_to_the_examples_and_moves_the_furthest_most(gan):
    model = anigen.load(shutil.copytree(gan, "run"))
    Path("red").mkdir()
    for i, picture in enumerate(model.sample(seeds=range(100, 132))):
        Image.blend(picture, Image.new("RGB", picture.size, "red"), 0.3).save(f"red/{i}.png")
    found = anigen.find_direction(model, "red", positives="red", steps=90, batch=8)

    def redness(pictures):
        x = np.stack(pictures).astype(float)
        return (x[..., 0] - x[..., 1:].mean(-1)).mean((1, 2))

    plain, edited = (model.sample(seeds=range(20), edit=edit) for edit in (None, "red"))
    wanted = np.median(redness([Image.open(path) for path in Path("red").iterdir()]))
    before, after = redness(plain), redness(edited)
    gains = (after - before)[before.argsort()]
    assert found.success > 0.9 and after.min() > np.median(before)
    assert abs(np.median(after) - wanted) < (wanted - np.median(before)) / 3
    assert gains[:5].mean() > 1.5 * gains[-5:].mean()
    assert np.array_equal(model.sample(seeds=17, edit="red")[0], edited[17])


def test_an_adaptation_is_stored_keeps_to_the_layers_and_is_recorded_with_its_pictures(gan):
    model, path = anigen.load(gan), Path("a.safetensors")
    description, records = stored.described(model, "direction", [0, 1], {}, adapted=True), []
    for adaptation in (adaptation_for(model), adaptation_for(model)):
        stored.save(path, torch.ones(6, model.config.w_dim), description, adaptation)
        records.append(model.recorded({"edit": path})["shift"])
    styles = model.styles(0)
    wanted = torch.cat([(styles + 1 + adaptation(styles))[:1], styles[1:]])
    assert np.array_equal(model.sample(seeds=0, edit=path, layers="0"), model.sample(w=wanted[None]))
    assert records[0] != records[1]
    tensors = safetensors.torch.load(path.read_bytes())
    for version, changed, message in [(2, {"moves": torch.ones(2)}, "is damaged"), (3, {}, "format version 3")]:
        text = description.model_copy(update={"format": version}).model_dump_json()
        safetensors.torch.save_file(tensors | changed, path, {"anigen_styles": text})
        with pytest.raises(UserError, match=message):
            stored.read(path)


def test_repeating_the_command_of_a_plain_direction_does_not_change_what_its_strengths_mean(gan):
    model, path = anigen.load(gan), Path("a.safetensors")
    plain, adapted = (stored.described(model, "direction", [0], {}, adapted=each) for each in (False, True))
    stored.save(path, torch.ones(6, model.config.w_dim), plain)
    stored.check_free(path, plain, overwrite=False)
    with pytest.raises(UserError, match=r"not calibrated.*calibrate=false"):
        stored.check_free(path, adapted, overwrite=False)


def test_without_a_terminal_progress_is_a_line_every_ten_seconds(monkeypatch, caplog):
    monkeypatch.setattr(reporting, "time", SimpleNamespace(monotonic=itertools.count(0, 5).__next__))
    with caplog.at_level(logging.INFO, "anigen"):
        assert list(reporting.reported("abcde", "Learning")) == list("abcde")
    assert caplog.messages == ["Learning: 2 of 5, 15 s left", "Learning: 4 of 5, 5 s left"]
