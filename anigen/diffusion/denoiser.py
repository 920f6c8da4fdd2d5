"""The network: diffusers' UNet on patches of pixels, and the MLP that turns tags into its condition."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import UNet2DConditionModel
from torch import Tensor, nn

from anigen.diffusion import augment
from anigen.diffusion.config import Config

_TOKENS, _TOKEN_WIDTH = 4, 256
_BRANCH_ENDS = ("conv2", "proj_out", "to_out.0", "conv_out")


class Conditioner(nn.Module):
    """Multi-hot tags (B, V) and augmentation labels to a vector (B, width). No tags is the null condition."""

    def __init__(self, tags: int, labels: int, hidden: int, width: int) -> None:
        super().__init__()
        self.labels = labels
        self.net = nn.Sequential(nn.Linear(labels + tags, hidden), nn.SiLU(), nn.Linear(hidden, width))

    def forward(self, tags: Tensor, labels: Tensor) -> Tensor:
        condition: Tensor = self.net(torch.cat([labels[:, : self.labels], tags], 1))
        return condition


class Denoiser(nn.Module):
    def __init__(self, config: Config, tags: int) -> None:
        super().__init__()
        self.patch = config.patch
        self.multiple = config.patch * 2 ** (len(config.widths) - 1)
        self.cross_attention = config.conditioning == "cross_attention"
        self.unet = UNet2DConditionModel(**_unet_arguments(config))
        if self.cross_attention:  # as published, unless there are labels to take or no tags
            labels = augment.LABELS if config.mirror or config.augment or not tags else 0
            self.conditioner = Conditioner(tags, labels, 512, _TOKENS * _TOKEN_WIDTH)
        else:
            width = self.unet.time_embedding.linear_2.out_features
            self.conditioner = Conditioner(tags, augment.LABELS, width, width)
            # Few tags are on at once, so their columns are embeddings, not terms of a large sum.
            nn.init.normal_(self.conditioner.net[0].weight, std=0.5)
            for layer in list(self.unet.modules()):
                if hasattr(layer, "attn2"):
                    layer.attn2 = layer.norm2 = None
            for name, layer in self.unet.named_modules():
                if name.endswith(_BRANCH_ENDS) and "attn1" not in name:  # each block starts as the identity
                    nn.init.zeros_(layer.weight)
                    nn.init.zeros_(layer.bias)

    def forward(self, z: Tensor, level: Tensor, tags: Tensor, labels: Tensor) -> Tensor:
        """z (B, 3, H, W) of any size, at noise levels (B,), to the network's prediction, shaped like z."""
        height, width = z.shape[2:]
        if height % self.multiple or width % self.multiple:
            z = F.pad(z, (0, -width % self.multiple, 0, -height % self.multiple))
        patches = F.pixel_unshuffle(z, self.patch).contiguous(memory_format=torch.channels_last)
        condition = self.conditioner(tags, labels)
        if self.cross_attention:
            output = self.unet(patches, level, condition.unflatten(1, (_TOKENS, _TOKEN_WIDTH))).sample
        else:
            output = self.unet(patches, level, None, class_labels=condition).sample
        return F.pixel_shuffle(output, self.patch)[:, :, :height, :width].float()

    def hidden_matrices(self) -> list[Tensor]:
        """The weights inside the UNet's blocks, which Muon suits."""
        blocks = self.unet.down_blocks, self.unet.mid_block, self.unet.up_blocks
        return [parameter for block in blocks if block for parameter in block.parameters() if parameter.ndim > 1]


def _unet_arguments(config: Config) -> dict[str, Any]:
    cross = config.conditioning == "cross_attention"
    kinds = [("CrossAttn" if cross or config.block != "attn" else "Attn") if depth else "" for depth in config.attention]
    arguments = {
        "in_channels": 3 * config.patch**2,
        "out_channels": 3 * config.patch**2,
        "block_out_channels": config.widths,
        "layers_per_block": config.layers,
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "transformer_layers_per_block": [max(1, depth) for depth in config.attention],
        "attention_head_dim": config.heads,  # despite its name, the number of heads
        "norm_num_groups": math.gcd(32, *config.widths),
        "dropout": config.dropout,
        "cross_attention_dim": _TOKEN_WIDTH,
    }
    if cross:
        return arguments
    return arguments | {
        "class_embed_type": "identity",
        "norm_num_groups": math.gcd(32, *(width // 4 for width in config.widths)),
        "resnet_time_scale_shift": "scale_shift",
        "use_linear_projection": True,
        **({"attention_head_dim": [w // config.heads for w in config.widths], "mid_block_type": "UNetMidBlock2D"} if config.block == "attn" else {}),
        **({} if config.mid else {"mid_block_type": None}),
    }
