"""The network that trains: the conditioner, and the backbone on patches of the codec's cells."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anigen.diffusion import backbone
from anigen.diffusion.conditioning import Conditioner
from anigen.diffusion.config import Config


class Denoiser(nn.Module):
    def __init__(self, config: Config, channels: int, tags: int) -> None:
        super().__init__()
        self.patch = config.patch
        self.multiple = config.patch * 2 ** (len(config.widths) - 1)
        self.unet = backbone.build(config, channels * config.patch**2)
        self.conditioner = Conditioner(config, tags, backbone.condition_width(self.unet))

    def initialise_from(self, parent: "Denoiser") -> None:
        self.unet.load_state_dict(parent.unet.state_dict())
        self.conditioner.load_state_dict(self.conditioner.inherited_state(parent.conditioner))

    def forward(self, z: Tensor, timesteps: Tensor, prompts: Tensor, labels: Tensor) -> Tensor:
        """z (B, C, H, W) of any size, at timesteps (B,), to the prediction of v or ε, shaped like z."""
        height, width = z.shape[2:]
        if height % self.multiple or width % self.multiple:
            z = F.pad(z, (0, -width % self.multiple, 0, -height % self.multiple))
        patches = F.pixel_unshuffle(z, self.patch).contiguous(memory_format=torch.channels_last)
        output = backbone.predict(self.unet, patches, timesteps, self.conditioner(prompts, labels))
        return F.pixel_shuffle(output, self.patch)[:, :, :height, :width].float()
