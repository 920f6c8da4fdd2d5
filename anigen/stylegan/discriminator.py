"""The residual discriminator."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anigen.stylegan import ops
from anigen.stylegan.config import Architecture
from anigen.stylegan.layers import GAIN, Dense, EqualisedLayer, MappingNetwork

GROUP = 4  # pictures whose spread the discriminator sees


def group_size(batch: int) -> int:
    """The divisor of the batch that is nearest to GROUP. A picture is alone only in a batch of one."""
    sizes = (size for size in range(2, batch + 1) if batch % size == 0)
    return min(sizes, key=lambda size: abs(size - GROUP), default=1)


def minibatch_stddev(x: Tensor, group: int) -> Tensor:
    """For each picture, (B,), the mean standard deviation of its group's features.

    Groups are neighbours in the batch, so that splitting it among devices leaves them as they are.
    """
    groups = x.reshape(-1, group, x.shape[1:].numel())
    variance = (groups - groups.mean(1, keepdim=True)).square().mean(1)
    return (variance + 1e-8).sqrt().mean(1, keepdim=True).expand(-1, group).flatten()


class Block(nn.Module):
    """Halves the sides. The 1/√2 on the sum of its branches cancels one's gain, and scales the other's weight."""

    def __init__(self, inputs: int, outputs: int, limit: float | None) -> None:
        super().__init__()
        self.limit = limit
        self.conv0 = EqualisedLayer(inputs, inputs, 3, 3)
        self.conv1 = EqualisedLayer(outputs, inputs, 3, 3)
        self.skip = EqualisedLayer(outputs, inputs, bias=None)

    def forward(self, x: Tensor) -> Tensor:
        skip = F.linear(ops.downsample(x), self.skip.scaled(1 / GAIN)[0].to(x.dtype))
        x = ops.activate(ops.convolve(x, *self.conv0.scaled(GAIN)), self.limit)
        x = ops.convolve(ops.blur(x, padding=2), *self.conv1.scaled(), down=True)
        return ops.activate(x, self.limit and self.limit / GAIN) + skip


class Discriminator(nn.Module):
    """With tags, its logit is a projection on their embedding (Miyato and Koyama 2018)."""

    def __init__(self, config: Architecture, resolution: tuple[int, int], tags: int) -> None:
        super().__init__()
        assert config.d_widths
        widths, last = config.d_widths[::-1], config.d_widths[0]
        self.limit, self.stddev_features = config.clamp, config.stddev_features
        self.from_rgb = EqualisedLayer(widths[0], 3)
        self.blocks = nn.ModuleList(Block(*pair, config.clamp) for pair in itertools.pairwise(widths))
        # By level. A grown network keeps the first layer that it had, which reads the reduced picture.
        self.coarse_rgb = nn.ModuleDict({str(i): EqualisedLayer(config.d_widths[i], 3) for i in config.coarse_rgb})
        self.conv = EqualisedLayer(last, last + config.stddev_features, 3, 3)
        self.fc = Dense(last, last * math.prod(config.shapes(resolution)[0]))
        self.out = Dense(last if tags else 1, last)
        self.mapping = MappingNetwork(0, tags, last, config.d_mapping_layers) if tags else None

    def freezable(self) -> list[nn.Module]:
        """The layers in the order that Freeze-D counts them (Mo et al. 2020)."""
        layers: list[nn.Module] = [self.from_rgb]
        for block, joining in self._stages():
            layers += [block.conv0, block.conv1, nn.ModuleList([block.skip, *([joining] if joining else [])])]
        return layers

    def _stages(self) -> Iterator[tuple[Any, Any]]:
        """Each block, and the layer from RGB that joins its output, if there is one."""
        joining = dict(self.coarse_rgb.items())
        return ((block, joining.get(str(len(self.blocks) - 1 - i))) for i, block in enumerate(self.blocks))

    def forward(self, pictures: Tensor, tags: Tensor, group: int, dtype: torch.dtype | None = None) -> Tensor:
        """Pictures (B, 3, H, W) to logits (B,), with `dtype` for the activations before the head."""
        *_, x = self.levels(pictures, dtype)
        return self.logits(self.hidden(x, self.spread(x.to(pictures.dtype), group)), tags)

    def levels(self, pictures: Tensor, dtype: torch.dtype | None = None) -> Iterator[Tensor]:
        """The features (B, h, w, C) at each resolution, finest first. No picture affects another's."""
        colours = ops.aligned(pictures.permute(0, 2, 3, 1).to(dtype or pictures.dtype))
        yield (x := self._read(self.from_rgb, colours))
        for block, joining in self._stages():
            x = block(x)
            if joining:
                reduced = colours.unflatten(2, (x.shape[2], -1)).unflatten(1, (x.shape[1], -1)).mean((2, 4))
                x = x + self._read(joining, reduced)
            yield x

    def _read(self, layer: EqualisedLayer, colours: Tensor) -> Tensor:
        weight, bias = layer.scaled(GAIN)
        assert bias is not None
        rows = torch.addmm(bias.to(colours.dtype), colours.flatten(0, 2), ops.aligned(weight).to(colours.dtype).T)
        return torch.unflatten(ops.activate(rows, self.limit), 0, colours.shape[:3])

    def spread(self, x: Tensor, group: int) -> Tensor:
        """The minibatch stddev of the coarsest level, (B, stddev_features)."""
        return torch.stack([minibatch_stddev(part, group) for part in x.chunk(self.stddev_features, 3)], 1)

    def hidden(self, x: Tensor, spread: Tensor) -> Tensor:
        """From the coarsest level, and each picture's `spread`, whose type the head takes."""
        x = ops.aligned(torch.cat([x, spread.to(x.dtype)[:, None, None].expand(*x.shape[:3], -1)], 3))
        weight, bias = self.conv.scaled(GAIN)
        x = ops.activate(ops.convolve(x, ops.aligned(weight, 1), bias), self.limit).to(spread.dtype)
        return ops.activate(self.fc(x.permute(0, 3, 1, 2).flatten(1), GAIN))

    def logits(self, hidden: Tensor, tags: Tensor) -> Tensor:
        output: Tensor = self.out(hidden)
        if self.mapping:
            output = output * self.mapping(None, tags) / math.sqrt(output.shape[1])
        return output.sum(1)
