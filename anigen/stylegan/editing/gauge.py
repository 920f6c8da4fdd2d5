"""A small network that reads how much of an attribute a picture shows."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anigen.stylegan.editing.reporting import reported

_SIDE, _CELLS, _WIDTH = 64, 4, 24  # px at most, cells of the last features, and channels
_RATE, _DECAY, _NOISE = 0.006, 0.1, 0.1
_HELD = 2048  # examples of each kind, at most
_FAINT, _PLAIN = 0.25, 0.6  # shares of the largest difference, between which a region's edge lies
_LEAST_GAP = 0.05  # between the two kinds' outputs, where they cannot be told apart


def reduced(pictures: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(pictures, (min(_SIDE, pictures.shape[2]), min(_SIDE, pictures.shape[3])))


class Gauge(nn.Module):
    """The median negative reads 0, and the median positive 1.

    It learns the share of the positive in blends of the two (mixup, Zhang et al. 2018). A classifier would be sure as
    soon as a picture is over its boundary, and so could not tell "just" from "clearly".
    """

    def __init__(self, positives: Iterator[Tensor], negatives: Iterator[Tensor], steps: int, batch: int) -> None:
        super().__init__()
        with torch.no_grad():
            batches = range(min(steps, -(-_HELD // batch)))
            high, low = (torch.cat([reduced(next(source)) for _ in batches]) for source in (positives, negatives))
        self.network = nn.Sequential(
            *(nn.Conv2d(3, _WIDTH, 4, 2, 1), nn.SiLU()),
            *(nn.Conv2d(_WIDTH, _WIDTH, 3, 2, 1), nn.SiLU()),
            *(nn.Conv2d(_WIDTH, _WIDTH, 3, 1, 1), nn.SiLU()),
            *(nn.AdaptiveAvgPool2d(_CELLS), nn.Flatten(), nn.Linear(_WIDTH * _CELLS**2, 1), nn.Flatten(0)),
        ).to(high.device)
        self._learn(high, low, steps, 2 * batch)
        self.requires_grad_(False)
        self._usual, clear = (torch.cat([self.network(x) for x in held.split(256)]).median() for held in (low, high))
        self._gap = (clear - self._usual).clamp(min=_LEAST_GAP)
        self.typical = high.mean(0)  # the mean positive
        self.region = region(self.typical, low.mean(0))

    def _learn(self, high: Tensor, low: Tensor, steps: int, batch: int) -> None:
        optimizer = torch.optim.AdamW(self.parameters(), _RATE, weight_decay=_DECAY)
        for step in reported(range(steps), "Learning the attribute"):
            optimizer.param_groups[0]["lr"] = _RATE * min(1, 2 - 2 * step / steps)
            shares = (2 * torch.rand(batch, device=high.device) - 0.5).clamp(0, 1)  # half are not blended
            start, end = (held[torch.randint(len(held), (batch,))] for held in (low, high))
            optimizer.zero_grad()
            F.mse_loss(self.network(jittered(start.lerp(end, shares[:, None, None, None]))), shares).backward()
            optimizer.step()

    def forward(self, pictures: Tensor) -> Tensor:
        """`reduced` pictures (B, 3, H, W) to readings (B,)."""
        readings: Tensor = (self.network(pictures.clamp(-1, 1)) - self._usual) / self._gap
        return readings


def jittered(pictures: Tensor) -> Tensor:
    return pictures.roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3)) + _NOISE * torch.randn_like(pictures)


def region(positive: Tensor, negative: Tensor) -> Tensor:
    """(H, W), from 0 to 1: where two mean pictures differ. Faint differences are taken for chance."""
    difference: Tensor = (positive - negative).norm(dim=0)
    return ((difference / difference.quantile(0.99).clamp(min=1e-6) - _FAINT) / (_PLAIN - _FAINT)).clamp(0, 1)
