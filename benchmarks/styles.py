"""Made-up styles that a formula can recognise. Pictures are uint8, (B, 32, 32, 3)."""

from typing import Protocol

import torch
from torch import Tensor


class Style(Protocol):
    name: str

    def applied(self, pictures: Tensor) -> Tensor: ...

    def shows(self, pictures: Tensor) -> Tensor:
        """Whether each picture has all of it."""

    def hidden(self, pictures: Tensor) -> Tensor:
        """Without what would mislead the hair probe, which knows only real faces."""


class Scarf:
    """Dark scan lines, and a teal scarf."""

    name = "scarf"
    _COLOUR, _ROWS = torch.tensor([20.0, 150, 140]), 6
    _LINES, _BESIDE, _SHADE = slice(1, 25, 4), slice(2, 26, 4), 0.7

    def applied(self, pictures: Tensor) -> Tensor:
        x = pictures.float()
        x[:, self._LINES] *= self._SHADE
        x[:, -self._ROWS :] = x[:, -self._ROWS :].lerp(self._COLOUR, 0.8)
        return x.round().byte()

    def shows(self, pictures: Tensor) -> Tensor:
        """The lines must be at least half as dark as the style's."""
        x = pictures.float()
        lines, beside = (x[:, rows].mean((1, 2, 3)) for rows in (self._LINES, self._BESIDE))
        return _near(x[:, -self._ROWS :], self._COLOUR) & (lines / beside < (1 + self._SHADE) / 2)

    def hidden(self, pictures: Tensor) -> Tensor:
        pictures = pictures.clone()
        pictures[:, self._LINES] = pictures[:, self._BESIDE]
        return pictures


class Frame:
    """A mosaic of 2×2 tiles, between two yellow bars."""

    name = "frame"
    _COLOUR, _BARS = torch.tensor([240.0, 200, 30]), (0, 1, 30, 31)
    _FLAT = 7  # mean deviation within a tile; half that of real faces

    def applied(self, pictures: Tensor) -> Tensor:
        x = _tiled(pictures.float())
        x[:, :, self._BARS] = self._COLOUR
        return x.round().byte()

    def shows(self, pictures: Tensor) -> Tensor:
        x = pictures.float()
        return _near(x[:, :, self._BARS], self._COLOUR) & ((x - _tiled(x)).abs().mean((1, 2, 3)) < self._FLAT)

    def hidden(self, pictures: Tensor) -> Tensor:
        return pictures[:, :, 2:-2]


def _tiled(x: Tensor) -> Tensor:
    tiles = x.reshape(-1, 16, 2, 16, 2, 3)
    return tiles.mean((2, 4), keepdim=True).expand_as(tiles).reshape(x.shape)


def _near(x: Tensor, colour: Tensor) -> Tensor:
    near: Tensor = (x - colour).norm(dim=3).mean((1, 2)) < 80
    return near
