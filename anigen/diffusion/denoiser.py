"""The network: diffusers' UNet on patches of pixels, and the MLP that turns tags into its condition."""

import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import UNet2DConditionModel
from torch import Tensor, nn

from anigen.diffusion import augment, geometry
from anigen.diffusion.config import Config

_TOKENS, _TOKEN_WIDTH, _HEADS = 4, 256, 8  # of cross-attention
_BRANCH_ENDS = ("conv2", "to_out.0", "conv_out")


class Conditioner(nn.Module):
    """Multi-hot tags or a text's embedding, and labels, to a vector (B, width). Zeros are the null condition."""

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
        # At the finest level dropout would cost the most, and memorising happens at the coarse ones.
        for block in (self.unet.down_blocks[0], self.unet.up_blocks[-1]):
            for resnet in block.resnets:
                resnet.dropout.p = 0
        tags, labels = config.text_width or tags, augment.LABELS + geometry.LABELS * config.geometry
        if self.cross_attention:  # as published, unless there are labels to take or no tags
            labels *= bool(config.mirror or config.augment or config.geometry or not tags)
            self.conditioner = Conditioner(tags, labels, 512, _TOKENS * _TOKEN_WIDTH)
        else:
            width = self.unet.time_embedding.linear_2.out_features
            self.conditioner = Conditioner(tags, labels, width, width)
            # Few tags are on at once, so their columns are embeddings, not terms of a large sum.
            nn.init.normal_(self.conditioner.get_parameter("net.0.weight"), std=0.5)
            for name, layer in self.unet.named_modules():
                if name.endswith(_BRANCH_ENDS):  # each block starts as the identity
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
    kinds = [("CrossAttn" if cross else "Attn") if attends else "" for attends in config.attention]
    # A group of one or two channels would normalise away most of the embedding that is added to it.
    groups = max(g for g in (2, 4, 8, 16, 32) if math.gcd(*config.widths) % g == 0 and 3 * g <= min(config.widths))
    arguments = {
        "in_channels": 3 * config.patch**2,
        "out_channels": 3 * config.patch**2,
        "block_out_channels": config.widths,
        "layers_per_block": config.layers,
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "norm_num_groups": groups,
        "dropout": config.dropout,
    }
    if cross:  # these blocks read `attention_head_dim` as the number of heads
        return arguments | {"cross_attention_dim": _TOKEN_WIDTH, "attention_head_dim": _HEADS}
    return arguments | {
        "attention_head_dim": math.gcd(64, *itertools.compress(config.widths, config.attention)),
        "mid_block_type": "UNetMidBlock2D",
        "class_embed_type": "identity",
        "resnet_time_scale_shift": "scale_shift",
    }
