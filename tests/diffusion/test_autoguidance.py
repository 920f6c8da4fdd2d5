import math

import numpy as np
import pytest
import torch

import anigen
from anigen.diffusion import guidance
from anigen.diffusion.guide import Trail
from anigen.diffusion.process import Level
from tests.support.helpers import ROOT, train


@pytest.mark.parametrize("share", [0.5, 0.18, 0.04])
def test_the_guide_stays_near_its_share_of_the_steps(share):
    network, guide = (torch.nn.Linear(1, 1).requires_grad_(False) for _ in range(2))
    trail = Trail(network, share)
    for steps in range(1, 5000):
        network.weight.fill_(steps)
        for _ in range(2):
            trail.follow(network, guide, steps)
        if steps < 128:
            assert steps / 2 < guide.weight.item() <= steps
        else:
            assert abs(math.log2(guide.weight.item() / max(128, steps * share))) <= 0.5


def test_both_kinds_of_guidance_add():
    pair = guidance.classifier_free(lambda z, _: z + torch.tensor([1.0, 0.75]))
    denoise = guidance.guided(None, guidance.with_guide(pair, lambda z, _: z - 1), [3, 1.5], (0, 2))
    assert denoise(torch.zeros(1), Level(0, 0, 1, 1)).item() == 1 + 2 * 0.25 + 0.5 * 2


def test_the_exported_guide_is_an_earlier_snapshot_and_steers_without_a_prompt(dataset, brief_previews):
    run = train(dataset, "run", kimg=0.064, snapshot_kimg=0.032)
    model, early = anigen.load(run), anigen.load(run, "0.032")
    torch.testing.assert_close(model.guide.state_dict(), early.denoiser.state_dict(), rtol=1e-3, atol=1e-6)
    usual, strong, none = (model.sample(steps=3, **given)[0] for given in ({}, *({"autoguidance": w} for w in (9, 1))))
    assert anigen.read_settings(usual)["autoguidance"] == model.unguided["autoguidance"] > 1
    assert 0 < np.abs(np.subtract(usual, none, dtype=int)).sum() < np.abs(np.subtract(strong, none, dtype=int)).sum()


def test_an_export_without_a_guide_keeps_its_own_defaults():
    model = anigen.load(ROOT / "tests/stored/1/run", device="cpu")
    recorded = model.recorded({})
    assert "autoguidance" not in recorded and (recorded["guidance"], recorded["steps"]) == (2.5, 20)
    with pytest.raises(anigen.UserError, match="autoguidance=2 needs a guide"):
        model.sample(autoguidance=2)


def test_one_seed_on_a_cpu_costs_one_picture(trained):
    model, rows = anigen.load(trained, device="cpu"), []
    model.denoiser.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    (alone,) = model.sample(seeds=2, steps=2)
    assert rows == [1, 1] and alone == model.sample(["smile", "smile", ""], "0-2", steps=2)[2]
