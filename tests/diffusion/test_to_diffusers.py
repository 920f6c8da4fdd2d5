"""The folder for diffusers draws what anigen draws."""

from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline

import anigen
from tests.support.helpers import train


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pixels", "latents", "enlarged", "styled"])
def test_it_samples_as_the_model_does(dataset, trained, autoencoder, brief_previews, monkeypatch, kind):
    monkeypatch.setattr("diffusers.utils.dynamic_modules_utils.HF_MODULES_CACHE", str(Path("modules").resolve()))
    settings = {
        "enlarged": {"init": trained, "trigger": "mine", "resolution": 24, "batch": 4, "kimg": 0.016},
        "styled": {"init": trained, "trigger": "mine", "resolution": 16, "batch": 4, "kimg": 0.016},
        "pixels": {"model__prediction": "epsilon"},
        "latents": {"model": "latent", "model__autoencoder": autoencoder, "model__views": 1},
    }[kind]
    model = anigen.load(train(dataset, "run", **{"resolution": "12x8", "model__lr": 0.01, "kimg": 0.064} | settings))
    if model.config.triggers:  # which so few steps leave without effect
        model.denoiser.conditioner.first.data[:, -1] = 5
    anigen.export(model, "hub")
    assert not [path for path in Path("hub").rglob("*.json") if bytes(autoencoder.parent) in path.read_bytes()]
    assert (f"needs the autoencoder `{autoencoder.name}`" in Path("run/export/README.md").read_text()) == (
        kind == "latents"
    )
    pipeline = DiffusionPipeline.from_pretrained("hub", trust_remote_code=True)
    prompts = [", ".join(["blue hair", *model.config.triggers]), "smile"]

    def ours(**options):
        return np.stack(model.sample(prompts, [3, 4], **{"batch": 2} | options)).astype(int)

    def theirs(**options):
        generators = [torch.Generator().manual_seed(seed) for seed in (3, 4)]
        return np.stack(pipeline(prompts, generator=generators, **options).images)

    assert np.abs(ours() - theirs()).max() <= 1
    given = {"steps": 3, "guidance": 4, "negative": "red eyes", "interval": (0.5, 3)}
    named = {
        "num_inference_steps": 3,
        "guidance_scale": 4,
        "negative_prompt": "red eyes",
        "guidance_interval": (0.5, 3),
    }
    assert np.abs(ours(**given) - theirs(**named)).max() <= 1 < np.abs(ours(steps=3) - theirs(**named)).max()
    plain = theirs(**named, autoguidance_scale=1)
    assert np.abs(ours(**given, autoguidance=1) - plain).max() <= 1 < np.abs(ours(**given) - plain).max()
