"""A discriminator on a frozen network's features: Projected GAN (Sauer et al. 2021).

Random, fixed matrices mix the features across channels and scales, so that no head can attend to only a few of them.
It departs from the published code in these ways, besides normalising the features:

- That code doubles each mixed map, and its heads begin by halving it. These begin with a 3x3 convolution instead.
- Batch norm takes groups of neighbouring pictures, as StyleGAN-T's does, so splitting a batch leaves it as it is.
- Before a batch norm, spectral norm changes no output. So only the last layer has it, as filters of unit length.
"""

import itertools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anigen.stylegan import ops
from anigen.stylegan.layers import initial
from anigen.training.step import tracing

_MIXED, _HIDDEN = (1, 1, 2, 4), (1, 2, 4, 8)  # the channels at each level, finest first, in units of the width
_PATCH = 4  # cells of the coarsest level to a logit
_TAG_FILTERS = 63  # besides the one that ignores tags
_EPSILON = 1e-5


def _weight(*shape: int) -> Tensor:
    """With the variance that torch gives a layer, for which the published rate was chosen."""
    return initial(*shape, rate=math.sqrt(3 * math.prod(shape[1:])))


def _convolve(x: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    return F.conv2d(x.permute(0, 3, 1, 2), weight.to(x.dtype), None, stride, padding).permute(0, 2, 3, 1)


def batch_norm(x: Tensor, gain: Tensor, bias: Tensor, group: int) -> Tensor:
    """Of (B, H, W, C), with the statistics of each `group` of neighbouring pictures."""
    groups = x.reshape(len(x) // group, -1, x.shape[3])
    if tracing.active():  # compiled, these fuse with what follows
        variance, mean = torch.var_mean(groups.float(), 1, correction=0, keepdim=True)
        return ((groups - mean) * ((variance + _EPSILON).rsqrt() * gain) + bias).to(x.dtype).view(x.shape)
    count = len(groups)  # eagerly, torch's own kernel is fastest: each group's channels become columns of their own
    columns = groups.transpose(0, 1).flatten(1)
    columns = F.batch_norm(columns, None, None, gain.repeat(count), bias.repeat(count), training=True, eps=_EPSILON)
    return torch.unflatten(columns, 1, (count, -1)).transpose(0, 1).reshape(x.shape)


class Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.weight = nn.Parameter(_weight(outputs, inputs, stride + 2, stride + 2))
        self.gain, self.bias = nn.Parameter(torch.ones(outputs)), nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, group: int) -> Tensor:
        return F.leaky_relu(batch_norm(_convolve(x, self.weight, self.stride, 1), self.gain, self.bias, group), 0.2)


class Head(nn.Module):
    """One level's discriminator. Tags add a projection (Miyato and Koyama 2018), which starts at zero."""

    def __init__(self, inputs: int, widths: Sequence[int], tags: int) -> None:
        super().__init__()
        halving = (Layer(*pair, stride=2) for pair in itertools.pairwise(widths))
        self.layers = nn.ModuleList([Layer(inputs, widths[0], stride=1), *halving])
        self.out = nn.Parameter(_weight(1, widths[-1], _PATCH, _PATCH))
        self.tag_filters = nn.Parameter(_weight(_TAG_FILTERS, widths[-1], _PATCH, _PATCH)) if tags else None
        self.tag_weights = nn.Parameter(torch.zeros(_TAG_FILTERS, tags)) if tags else None

    def forward(self, x: Tensor, tags: Tensor, group: int) -> Tensor:
        """A logit for each patch, (B, patches)."""
        for layer in self.layers:
            x = layer(x, group)
        if min(x.shape[1:3]) < _PATCH:
            x = F.pad(x, (0, 0, 0, max(0, _PATCH - x.shape[2]), 0, max(0, _PATCH - x.shape[1])))
        filters = self.out if self.tag_filters is None else torch.cat([self.out, self.tag_filters])
        filters = filters * filters.square().sum((1, 2, 3), keepdim=True).rsqrt()
        outputs = _convolve(x, ops.aligned(filters, 0), 1, 0).flatten(1, 2).float()
        if self.tag_weights is None:
            return outputs[..., 0]
        projection = (outputs[..., 1:] * (tags @ self.tag_weights.T)[:, None]).sum(2)
        return outputs[..., 0] + projection / math.sqrt(_TAG_FILTERS)


class Mixer(nn.Module):
    """One level's features, and the mixture from the level below, to its own mixture. Nothing here trains."""

    own: Tensor
    coarser: Tensor | None

    def __init__(self, inputs: int, outputs: int, coarser: int | None) -> None:
        super().__init__()
        self.register_buffer("own", initial(outputs, inputs, rate=math.sqrt(inputs)))
        self.register_buffer("coarser", _weight(outputs, coarser) if coarser else None)

    def forward(self, x: Tensor, below: Tensor | None) -> Tensor:
        # Unlike the published backbone's, these activations have no bound, which a generator would exploit.
        x = (x * (x.float().square().mean(3, keepdim=True) + _EPSILON).rsqrt()).to(x.dtype)
        x = F.linear(x, self.own.to(x.dtype))
        if below is None or self.coarser is None:
            return x
        return x + ops.upsample(F.linear(below, self.coarser.to(x.dtype)))


class ProjectedDiscriminator(nn.Module):
    """All but the backbone, whose features have `channels`."""

    def __init__(self, channels: Sequence[int], width: int, tags: int) -> None:
        super().__init__()
        mixed, hidden = ([width * factor for factor in factors] for factors in (_MIXED, _HIDDEN))
        self.mixers = nn.ModuleList(map(Mixer, channels, mixed, [*mixed[1:], None]))
        self.heads = nn.ModuleList(Head(inputs, hidden[level:], tags) for level, inputs in enumerate(mixed))

    def forward(self, features: Sequence[Tensor], tags: Tensor, group: int) -> Tensor:
        """The backbone's features to the logits of every head's patches, (B, logits)."""
        x, logits = None, []
        for own, mixer, head in reversed(list(zip(features, self.mixers, self.heads, strict=True))):
            x = mixer(own, x)
            logits.append(head(x, tags, group))
        return torch.cat(logits, 1)
