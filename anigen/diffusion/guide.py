"""Keeping autoguidance's guide at about a fixed share of the training, however long the run turns out to be."""

import math

import torch
from torch import Tensor, nn

_YOUNGEST = 128  # steps. A younger network has not learned the colours, and steering away from it spoils them.


class Trail(nn.Module):
    """Copies of a network, taken whenever the number of steps has doubled. It holds those that may yet be the guide."""

    copies: Tensor  # a ring of flat weights. Half precision is enough for a network that is meant to be worse.

    def __init__(self, network: nn.Module, share: float) -> None:
        super().__init__()
        self._share = share
        count = math.ceil(-0.5 - math.log2(share)) + 1
        self.register_buffer("copies", _flat(network).half().repeat(count, 1))

    def chosen(self, steps: int) -> int:
        """The guide after that many steps is the copy from step 2**chosen: the nearest to its share, if old enough."""
        return max(round(math.log2(steps * self._share)), min(steps, _YOUNGEST).bit_length() - 1)

    @torch.no_grad()
    def follow(self, network: nn.Module, guide: nn.Module, steps: int) -> None:
        """Call it after each step, with the number taken. A second call changes nothing."""
        if steps.bit_count() == 1:
            self.copies[(steps.bit_length() - 1) % len(self.copies)] = _flat(network)
        if steps == 1 or (steps and self.chosen(steps) != self.chosen(steps - 1)):
            weights = list(guide.parameters())
            parts = self.copies[self.chosen(steps) % len(self.copies)].split([each.numel() for each in weights])
            for weight, part in zip(weights, parts, strict=True):
                weight.copy_(part.view(weight.shape))


def _flat(network: nn.Module) -> Tensor:
    return torch.cat([each.detach().flatten() for each in network.parameters()])
