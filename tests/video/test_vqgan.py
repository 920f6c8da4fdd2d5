import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torchmetrics.functional.image import structural_similarity_index_measure

import anigen
from anigen.data.imaging.tensors import to_tensor
from anigen.data.loading.opening import open_dataset
from anigen.metrics import fidelity
from anigen.pretrained import foreign, perceptual
from anigen.video.vqgan.networks import Autoencoder
from anigen.video.vqgan.quantisers import Codebook, Fsq, usage
from anigen.video.vqgan.recipe import VqganRecipe
from tests.support.compiling import only_traced
from tests.support.helpers import assert_same_training, command, progress, refused, table, train_vqgan


def test_fsq_uses_every_code_alike_and_passes_gradients():
    fsq, latents = Fsq([8, 5, 3]), torch.randn(1, 3, 400, 400, requires_grad=True)
    vectors, tokens, _ = fsq(latents)
    assert usage(tokens.flatten().bincount().float())["perplexity"] > 119
    torch.testing.assert_close(vectors, fsq.vectors(tokens))
    assert fsq.vectors(torch.tensor([[[1 + 8 * 2 + 40 * 2]]])).flatten().tolist() == pytest.approx([-5 / 8, 0, 2 / 3])
    assert (torch.autograd.grad(vectors.sum(), latents)[0] > 0).all()


@pytest.mark.parametrize("normalised", [True, False])
def test_a_codebook_picks_the_nearest_code_even_under_autocast(normalised):
    codebook = Codebook(500, 4, normalised)
    wanted = torch.arange(500).view(1, 20, 25)
    with torch.autocast("cpu", torch.bfloat16):
        _, tokens, loss = codebook(codebook.vectors(wanted))
    assert torch.equal(tokens, wanted) and loss < 1e-10


def test_psnr_and_ssim_have_their_known_values():
    truth = torch.randint(0, 200, (2, 3, 40, 40), dtype=torch.uint8)
    assert fidelity.psnr(truth + 51, truth).tolist() == pytest.approx([13.979] * 2, abs=1e-3)
    noisy = truth + torch.randint_like(truth, 50)
    _, full = structural_similarity_index_measure(noisy / 255, truth / 255, data_range=1.0, return_full_image=True)
    torch.testing.assert_close(fidelity.ssim(noisy, truth), full[..., 5:-5, 5:-5].mean((1, 2, 3)), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_lpips_agrees_with_torchmetrics_given_the_same_vgg(monkeypatch):
    import safetensors.torch
    from torchmetrics.functional.image.lpips import _NoTrainLpips

    def load(path, **_):
        """torchmetrics cannot read its own weights under this torch."""
        return {name: foreign.as_tensor(value) for name, value in foreign.read(Path(path)).items()}

    monkeypatch.setattr(torch, "load", load)
    theirs = _NoTrainLpips(net="vgg", pnet_rand=True)
    weights = {f"features.{name.split('.', 1)[1]}": tensor for name, tensor in theirs.net.state_dict().items()}
    safetensors.torch.save_file(weights, "vgg.safetensors")
    x, y = torch.rand(2, 2, 3, 32, 32) * 2 - 1
    torch.testing.assert_close(
        perceptual.Lpips("vgg.safetensors", "vgg")(x, y), theirs(x, y).flatten(), rtol=1e-3, atol=0
    )


@pytest.mark.parametrize("quantiser", ["fsq", "codebook"])
@pytest.mark.slow
def test_it_learns_to_beat_a_thumbnail_with_most_of_its_codes(shots, vgg, quantiser):
    settings = {"model__widths": "[16,32]", "model__codes": 64, "model__lr": 6e-3, "model__adversarial_steps": 100}
    run = train_vqgan(shots, "run", kimg=2, model__quantiser=quantiser, **settings)
    command("evaluate", run=run, vgg=vgg)
    (report,) = (run / "evaluations").glob("*.json")
    scores = json.loads(report.read_text())["scores"]["16x16"]
    assert scores["model"]["psnr"] > scores["thumbnail"]["psnr"]
    assert scores["model"]["ssim"] > scores["thumbnail"]["ssim"] + 0.1
    assert float([row for row in table(run / "metrics.csv") if row["usage"]][-1]["usage"]) > 0.9


def test_the_loss_curve_is_pinned(tokeniser):
    losses = [float(row["loss"]) for row in table(tokeniser / "metrics.csv") if row["loss"]]
    assert losses == pytest.approx([0.6430, 0.5159, 0.4598], rel=0.02)


def test_each_adversarial_term_reaches_only_its_own_network(shots, monkeypatch):
    seen = {}

    def loss(module, batch):
        x = batch["images"] / 127.5 - 1
        y = (x + 0.1).requires_grad_()
        for weight in (0, 0.5):
            module.adversarial.fill_(weight)
            adversarial = module.adversarial_loss(module.critic, y, x)
            seen[weight] = torch.autograd.grad(adversarial, [y, module.critic.levels[0][0].weight])
        raise KeyboardInterrupt

    monkeypatch.setattr(VqganRecipe, "loss", loss)
    with pytest.raises(SystemExit):
        train_vqgan(shots, "run")
    assert not seen[0][0].any() and seen[0][1].any() and torch.equal(seen[0][1], seen[0.5][1])
    push = seen[0.5][0] * seen[0.5][0].numel()  # L1's is ±1
    torch.testing.assert_close(push.square().mean((1, 2, 3)).sqrt(), torch.full((8,), 0.5))


@pytest.mark.parametrize(
    "settings", [{"model__perceptual_kind": "l1"}, {"model__quantiser": "codebook", "model__codes": 32}], ids=str
)
@pytest.mark.slow
def test_a_continued_or_traced_run_is_the_same(shots, vgg, monkeypatch, settings):
    settings = settings | {"model__perceptual": 1, "model__vgg": vgg, "resolution": "18x16"}
    whole = train_vqgan(shots, "whole", kimg=0.032, **settings)
    train_vqgan(shots, "parts", **settings)
    assert_same_training(train_vqgan(shots, "parts", kimg=0.032, **settings), whole)
    assert not any("vgg" in name for name in progress(whole)["weights"])
    assert str(vgg.parent).encode() not in (whole / "export/model.safetensors").read_bytes()
    only_traced(monkeypatch)
    traced = train_vqgan(shots, "traced", kimg=0.032, trainer__compile=True, **settings)
    losses = [float(table(run / "metrics.csv")[0]["loss"]) for run in (whole, traced)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-2)


@pytest.mark.slow
def test_stills_of_any_shape_and_saving_memory(dataset):
    plain = train_vqgan(dataset, "plain", resolution="14x10")
    assert_same_training(plain, train_vqgan(dataset, "lean", resolution="14x10", trainer__gradient_checkpointing=True))
    model, pictures = anigen.load(plain), to_tensor(open_dataset(str(dataset), (14, 10)).read([0, 1])[0])
    assert model.encode(pictures).shape == (2, 3, 4) and model.reconstruct(pictures).shape == pictures.shape
    with refused("draws nothing from seeds"):
        command("sample", run=plain)


def test_gradient_checkpointing_recomputes_every_block(tokeniser):
    network, calls = Autoencoder(anigen.load(tokeniser).config), []
    network.enable_gradient_checkpointing()
    for name, layer in network.named_modules():
        if name.endswith("conv1"):
            layer.register_forward_hook(lambda *_, name=name: calls.append(name))
    loss = network.decode(network.latents(torch.rand(1, 3, 8, 8)), (8, 8)).sum()
    forward = calls.copy()
    loss.backward()
    assert forward and sorted(calls) == sorted(forward * 2)


@pytest.mark.slow
def test_without_vgg_a_real_run_stops_and_the_demo_does_not(shots, monkeypatch):
    def offline(*_, **__):
        raise OSError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with refused("Cannot download.*vgg16.*model.vgg="):
        train_vqgan(shots, "run", model__perceptual=None)
    assert not Path("run").exists()
    monkeypatch.setitem(anigen.data.loading.opening._COUNTS, "builtin:shots", 10)
    demo = anigen.load(train_vqgan(None, "demo", model__perceptual=None))
    assert demo.config.perceptual == 0 and np.prod(demo.resolution) == 32**2
