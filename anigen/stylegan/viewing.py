"""How the frozen backbone sees a picture: resized, and in training through DiffAugment (Zhao et al. 2020)."""

import math

import torch
from torch import Tensor, nn

from anigen.pretrained.backbone import STRIDE, Backbone
from anigen.runtime.errors import UserError
from anigen.stylegan.config import Architecture

SETTING = "model.backbone"
_SHIFT, _CUTOUT = 0.125, 0.2  # of a side
_UNCHANGED = 0.5, 0.5, 0.5, 0.5, 0.5, -1.0, -1.0  # the cutout lies outside


def sample_parameters(count: int, device: torch.device) -> Tensor:
    """(count, 7), uniform: brightness, saturation, contrast, the shift's y and x, and the cutout's."""
    return torch.rand(count, len(_UNCHANGED), device=device)


def augmented(pictures: Tensor, random: Tensor, shape: tuple[int, int]) -> Tensor:
    """Pictures (B, 3, H, W) recoloured, shifted by whole pixels, resized to `shape`, and with a hole."""
    brightness, saturation, contrast, dy, dx, hole_y, hole_x = random[:, :, None, None, None].unbind(1)
    grey = pictures.mean(1, keepdim=True)
    mean = grey.mean((2, 3), keepdim=True)
    x = (grey - mean + (pictures - grey) * (2 * saturation)) * (contrast + 0.5) + (mean + brightness - 0.5)
    (rows, y_inside), (columns, x_inside) = map(_axis, x.shape[2:], shape, (dy, dx), (hole_y, hole_x))
    resized: Tensor = rows @ x @ columns.mT
    return resized * ~(y_inside & x_inside.mT)


def _axis(side: int, resized: int, shift: Tensor, hole: Tensor) -> tuple[Tensor, Tensor]:
    """The triangle filter that shifts and resizes, (B, 1, resized, side), and which of its rows are in the hole."""
    places = (torch.arange(resized, device=shift.device)[:, None] + 0.5) / resized
    sources = places * side - 0.5 + ((2 * shift - 1) * (_SHIFT * side)).round()
    radius = max(1, side / resized)
    weights = (1 - (sources - torch.arange(side, device=shift.device)).abs() / radius).clamp(min=0) / radius
    return weights, (places - hole).abs() < _CUTOUT / 2


class Viewer(nn.Module):
    """Pictures to the features of the backbone in `name`, which must be the one that `config` describes."""

    def __init__(self, name: str, config: Architecture, resolution: tuple[int, int]) -> None:
        super().__init__()
        self.backbone = Backbone(name, SETTING)
        check_same(self.backbone, name, config)
        scale = config.backbone_side / math.sqrt(math.prod(resolution))
        width, height = (STRIDE * max(1, round(side * scale / STRIDE)) for side in resolution)
        self.shape = height, width

    def forward(self, pictures: Tensor, random: Tensor | None = None) -> list[Tensor]:
        """Beyond the colours that it knows, an EfficientNet's activations grow a hundredfold.

        So pictures are clamped, as they are when saved, and their contrast is halved, to leave room for augmentation.
        """
        random = pictures.new_tensor([_UNCHANGED]) if random is None else random
        seen = augmented(pictures.clamp(-1, 1), random, self.shape)
        features: list[Tensor] = self.backbone((seen / 2).clamp(-1, 1))
        return features


def check_same(backbone: Backbone, name: str, config: Architecture) -> None:
    """A copy in half precision passes."""
    if backbone.widths != config.backbone_widths or abs(backbone.checksum / config.backbone_checksum - 1) > 1e-3:
        raise UserError(
            f"{SETTING}={name} is not the network on whose features this discriminator was trained. "
            "Name or restore that one."
        )
