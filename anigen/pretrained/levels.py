"""DINOv2's features at several depths. Its last layer says what a picture shows, and its middle ones how it looks."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from anigen.pretrained.features import MEAN, STD, Extractor

_SIDE = 112  # it finds junk as well as 224 does, in a quarter of the time


class Levels(NamedTuple):
    early: Tensor  # (B, D, h, w): the patches after a third of the layers
    middle: Tensor  # after half of them
    last: Tensor
    subject: Tensor  # (B, D): the class token


class LevelExtractor(Extractor):
    @property
    def batch(self) -> int:
        return 16 if self.device.type == "cpu" else 128

    @torch.no_grad()
    def levels(self, pictures: Tensor) -> Levels:
        """Of uint8 pictures (B, 3, H, W), on the CPU. Each token is normalised."""
        mean, std = (torch.tensor(values, device=self.device).view(3, 1, 1) for values in (MEAN, STD))
        x = pictures.to(self.device).float() / 255
        x = F.interpolate(x, (_SIDE, _SIDE), mode="bicubic", antialias=max(x.shape[2:]) > _SIDE)
        states = self._network(((x - mean) / std).to(self._dtype), output_hidden_states=True).hidden_states
        chosen = torch.stack([states[max(1, (len(states) - 1) // part)] for part in (3, 2, 1)]).float()
        tokens = F.layer_norm(chosen, chosen.shape[-1:]).cpu()
        early, middle, last = tokens[:, :, 1:].mT.unflatten(3, (_SIDE // self._network.config.patch_size, -1))
        return Levels(early, middle, last, tokens[-1, :, 0])
