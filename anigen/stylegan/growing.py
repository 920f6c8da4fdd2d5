"""Starting from another model's weights, with more levels or more tags, and at first the same outputs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anigen.stylegan.discriminator import Discriminator
from anigen.stylegan.generator import Generator
from anigen.stylegan.projected import ProjectedDiscriminator


@torch.no_grad()
def inherit_generator(ours: Generator, parent: Generator) -> None:
    """New levels add no colour, so they only enlarge the picture."""
    for layer in ours.to_rgb[len(parent.to_rgb) :]:
        layer.get_parameter("weight").zero_()
    _load(ours, parent.state_dict())


@torch.no_grad()
def inherit_discriminator(ours: Discriminator, parent: Discriminator) -> None:
    """New blocks add nothing to what the parent's first layer, which stays, makes of the reduced picture."""
    weights = {name: each for name, each in parent.state_dict().items() if not name.startswith(("blocks.", "from_rgb"))}
    added = len(ours.blocks) - len(parent.blocks)
    for block, theirs in zip(ours.blocks[added:], parent.blocks, strict=True):
        block.load_state_dict(theirs.state_dict())
    first = ours.coarse_rgb[str(len(parent.blocks))] if added else ours.from_rgb
    first.load_state_dict(parent.from_rgb.state_dict())
    if added:
        for name in ("conv1.weight", "skip.weight"):
            ours.blocks[added - 1].get_parameter(name).zero_()
    if ours.mapping and not parent.mapping:
        weights |= _projection(ours, parent)
    _load(ours, weights)


@torch.no_grad()
def inherit_projected(ours: ProjectedDiscriminator, parent: ProjectedDiscriminator) -> None:
    _load(ours, parent.state_dict())


def _projection(ours: Discriminator, parent: Discriminator) -> dict[str, Tensor]:
    """Every tag gets the same embedding, along which the last layer is the parent's. Across it, it stays random."""
    assert ours.mapping and ours.mapping.embed
    embedding = ours.mapping(None, ours.mapping.embed.weight.zero_()[:1])[0]
    weights = {}
    for name, random in ours.out.state_dict().items():
        missing = parent.out.get_parameter(name)[0] * math.sqrt(len(embedding)) - embedding @ random
        weights[f"out.{name}"] = random + torch.tensordot(embedding / embedding.square().sum(), missing, 0)
    return weights


def _load(network: nn.Module, weights: dict[str, Tensor]) -> None:
    """What `weights` lacks stays as it is. A matrix that gains inputs, which are tags, gives them no effect."""
    state = network.state_dict()
    for name, theirs in weights.items():
        if theirs.shape != state[name].shape:
            before, now = theirs.shape[1], state[name].shape[1]
            equalised = name.endswith(".weight")  # so scaled by the number of inputs as it is used
            theirs = F.pad(theirs * math.sqrt(now / before if equalised else 1), (0, now - before))
        state[name] = theirs
    network.load_state_dict(state)
