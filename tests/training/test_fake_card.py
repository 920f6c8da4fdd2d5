"""Every family's training and sampling on a fake card: no host reads, no stray CPU tensors, and no float64."""

import copy
from unittest import mock

import pytest
import torch
from PIL import Image

import anigen
from anigen.data.loading.opening import open_dataset
from anigen.metrics.ranking import Scorer
from anigen.runtime import devices
from anigen.training.step import fast_step
from anigen.training.step.fast_step import FastStep, StepMode
from tests.support.backbones import PROJECTED
from tests.support.fake_card import Fault, fake_card
from tests.support.helpers import GAN, VIDEO, VQGAN, train

needs_cuda_build = pytest.mark.skipif(not torch.version.cuda, reason="fake CUDA tensors need torch's CUDA build")
CUDA_PRECISIONS = [pytest.param(precision, marks=needs_cuda_build) for precision in ("bf16", "fp16")]
TWO_FRAMES = {"model__previous": 1, "model__unroll": 2, "model__dropout": 0.1}
# The data, and the settings. Those in a list name a fixture.
RECIPES = {
    "diffusion": ("dataset", {"model__geometry": True}),
    "diffusion from text": (
        "dataset",
        {"model__text": ["text_encoder"], "model__conditioning": "cross_attention", "model__optimizer": "adamw"},
    ),
    "diffusion, enlarged and replaying": ("dataset", {"init": ["trained"], "trigger": "mine", "resolution": 24}),
    "latent": ("dataset", {"model": "latent", "model__autoencoder": ["autoencoder"], "model__views": 3}),
    "stylegan": ("dataset", GAN | {"model__conditional": True, "model__clamp": 256}),
    "projected": (
        "dataset",
        GAN | PROJECTED | {"model__backbone": ["backbone"], "model__pixel": 0, "model__conditional": True},
    ),
    "vqgan": ("shots", VQGAN | {"model__perceptual": 1, "model__vgg": ["vgg"]}),
    "vqgan with a codebook": (
        "shots",
        VQGAN
        | {"model__quantiser": "codebook", "model__codes": 16, "model__attention": True}
        | {"model__perceptual": 1, "model__perceptual_kind": "l1", "model__vgg": ["vgg"]},
    ),
    "video": ("shots", VIDEO | {"model__vqgan": ["tokeniser"]}),
    "video as a sequence": ("shots", VIDEO | TWO_FRAMES | {"model__vqgan": ["tokeniser"], "model__layout": "sequence"}),
}


class Ready(Exception):
    pass


@pytest.fixture(scope="module")
def started(request, tmp_path_factory):
    """Gives a recipe's module and first batch, as the train command makes them."""
    made = {}

    def stop(steps, examples):
        raise Ready(steps[0].phase.network, examples[0])

    def start(name):
        if name not in made:
            data, settings = RECIPES[name]
            settings = {k: request.getfixturevalue(*v) if isinstance(v, list) else v for k, v in settings.items()}
            data = request.getfixturevalue(data)
            with mock.patch.object(fast_step, "prepare", stop), pytest.raises(Ready) as ready:
                train(data, tmp_path_factory.mktemp("fake") / "run", **settings)
            module, batch = ready.value.args
            for drawn in module.sample_noise(module.batch_size, module.phases()[0].name):
                del batch[drawn]
            made[name] = module, batch
        module, batch = made[name]
        return copy.deepcopy(module, {id(kept): kept for kept in (module.dataset,)}), batch

    return start


def train_on(card, module, batch, precision):
    """One step of each phase, as a graph holds it."""
    module.mode = StepMode(precision, graphed=True)
    module.to(card.device)
    batch = {name: tensor.to(card.device) for name, tensor in batch.items()}
    with mock.patch.object(torch.Tensor, "__bool__", lambda _: True):  # a new AdamW checks its rate
        phases = module.phases()
    steps = [FastStep(phase, module.mode) for phase in phases]
    with card.recording():
        module.schedule(1)
        inputs = [batch | module.sample_noise(module.batch_size, step.phase.name) for step in steps]
    assert {tensor.device for each in inputs for tensor in each.values()} == {card.device}
    fast_step.prepare(steps, inputs)
    assert card.replays == 2 * len(steps)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("kind", "precision"),
    [("meta", "fp16"), *(pytest.param("cuda", each, marks=needs_cuda_build) for each in ("bf16", "fp16"))],
)
def test_training_stays_on_the_card(started, recipe, kind, precision):
    module, batch = started(recipe)
    with fake_card(kind, precision) as card:
        train_on(card, module, batch, precision)


def in_backward(x):
    x.register_hook(lambda gradient: gradient * gradient.sum().item())
    return x


PLANTED = {
    "item": (lambda x: x * x.sum().item(), "reads the card"),
    "branch": (lambda x: x if x.sum() > 0 else -x, "reads the card"),
    "mask": (lambda x: x + x[x > 0].sum(), "reads the card"),
    "copy back": (lambda x: x.cpu().to(x.device), "reads the card"),
    "item in backward": (in_backward, "reads the card"),
    "CPU tensor": (lambda x: x * torch.ones(x.shape), "CPU tensor"),
    "CPU scalar": (lambda x: x * torch.rand(()), "CPU tensor"),
    "constant": (lambda x: x * torch.tensor([2.0], device=x.device), "CPU tensor"),
    "float64": (lambda x: x.double().float(), "float64"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        *(("meta", fault) for fault in PLANTED),
        *(pytest.param("cuda", fault, marks=needs_cuda_build) for fault in PLANTED if "backward" not in fault),
    ],
)
def test_a_planted_fault_is_found(started, kind, fault):
    (module, batch), (spoil, message) = started("video"), PLANTED[fault]
    module.model.predictor.gpt2.ln_f.register_forward_hook(lambda _, __, output: spoil(output))
    with pytest.raises(Fault, match=message), fake_card(kind) as card:
        train_on(card, module, batch, "bf16")


@pytest.mark.slow
@pytest.mark.parametrize("precision", CUDA_PRECISIONS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_sampling_copies_back_only_its_results(started, monkeypatch, recipe, precision):
    module, _ = started(recipe)
    model, dtypes = module.averaged, set()
    if getattr(model.config, "text", None):  # the encoder is transformers' code, and runs once for a prompt
        monkeypatch.setattr(model, "text_encoder", mock.Mock(return_value=model.text_encoder()))
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, __, output: dtypes.add(output.dtype))
    monkeypatch.setattr("anigen.pretrained.autoencoder._shared", {})  # which would keep a fake one
    keys = [Image.new("RGB", (24, 24), colour) for colour in ("red", "blue")]
    with fake_card("cuda", precision) as card:
        model.to(card.device)
        if model.family == "video":
            assert len(model.between(*keys, 2)) == 2
            copies = 3  # the sketch, and its matches in each key frame
        elif model.family == "vqgan":
            assert model.reconstruct(torch.zeros(2, 3, 16, 16, dtype=torch.uint8)).shape == (2, 3, 16, 16)
            copies = 0
        else:
            options = {"steps": 2} if model.family != "stylegan" else {"truncation": 0.7}
            assert len(model.sample("blue hair", "0-1", **options)) == 2
            copies = 1
    assert card.copies_back == copies
    assert model.family == "stylegan" or devices.PRECISIONS[precision] in dtypes


@pytest.mark.slow
@needs_cuda_build
@pytest.mark.parametrize("solver", ["dpm++sde", "dpm++", "unipc", "ddim"])
def test_every_solver_stays_on_the_card(trained, solver):
    model = anigen.load(trained, device="cpu")
    with fake_card("cuda") as card:
        model.to(card.device).sample("blue hair", steps=3, solver=solver)
    assert card.copies_back == 1 and card.replays >= 3


@needs_cuda_build
def test_repainting_stays_on_the_card(trained):
    model, mask = anigen.load(trained, device="cpu"), Image.new("L", (16, 16))
    mask.paste(255, (4, 4, 8, 8))
    with fake_card("cuda") as card:
        (picture,) = model.to(card.device).repaint(Image.new("RGB", (16, 16), "red"), mask, steps=1)
    assert card.copies_back == 1 and picture.getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.slow
@needs_cuda_build
def test_ranking_stays_on_the_card(tagged_gan, dataset):
    model, data = anigen.load(tagged_gan, device="cpu"), open_dataset(str(dataset))
    with fake_card("cuda") as card:
        model.to(card.device)
        pictures = torch.zeros(4, 3, 16, 16, dtype=torch.uint8)
        critic, pictures = model.discriminator_features(pictures), pictures.to(card.device)
        with card.recording():
            critic(pictures, torch.zeros(4, len(model.tags), device=card.device))
        card.has_float64 = True  # on MPS, the scorer takes the critic's outputs to the CPU first
        assert len(Scorer(model, data, "combined").ranking().samples) == len(data)
    assert card.copies_back == 1
