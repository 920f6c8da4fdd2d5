"""The features in which pictures are compared: DINOv2's class token (Stein et al. 2023)."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from anigen.pretrained import hub
from anigen.runtime.errors import UserError

_SIDE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's


class Extractor:
    """`name` is a DINOv2 model on the Hugging Face Hub, or a folder that holds one."""

    def __init__(self, name: str, device: torch.device, setting: str = "extractor") -> None:
        try:  # asking the Hub for a newer copy takes seconds, and far longer without a network
            network = hub.network("Dinov2Model", name, setting, local_files_only=True)
        except UserError:
            network = hub.network("Dinov2Model", name, setting)
        self.name, self.device = name, device
        self._dtype = torch.float16 if device.type == "cuda" else torch.float32
        self._network = network.to(device, self._dtype).eval().requires_grad_(False)
        self.checksum = float(network.embeddings.cls_token.float().sum() + network.layernorm.weight.float().sum())

    @torch.no_grad()
    def __call__(self, batches: Iterable[Tensor]) -> Tensor:
        """Batches of uint8 pictures (B, 3, H, W) to features (N, D), on the CPU."""
        mean, std = (torch.tensor(values, device=self.device).view(3, 1, 1) for values in (MEAN, STD))
        features = []
        for batch in batches:
            for part in batch.split(8 if self.device.type == "cpu" else 128):
                x = part.to(self.device).float() / 255
                x = F.interpolate(x, (_SIDE, _SIDE), mode="bicubic", antialias=max(x.shape[2:]) > _SIDE)
                features.append(self._network(((x - mean) / std).to(self._dtype)).pooler_output.float().cpu())
        return torch.cat(features)
