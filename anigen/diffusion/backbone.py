"""The backbone: diffusers' UNet, which takes its condition in the time embedding or by cross-attention."""

import itertools
import math
from collections.abc import Callable

from diffusers import UNet2DConditionModel
from torch import Tensor, nn

from anigen.diffusion.config import Config

Network = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # called as a `Denoiser` is

_TOKENS, _TOKEN_WIDTH, _HEADS = 4, 256, 8  # of cross-attention
_BRANCH_ENDS = ("conv2", "to_out.0", "conv_out")


def build(config: Config, channels: int, local: bool = False) -> UNet2DConditionModel:
    """A UNet with that many channels in and out. A `local` one takes twice as many, and has no middle block."""
    cross = config.conditioning == "cross_attention"
    kinds = [("CrossAttn" if cross else "Attn") if attends else "" for attends in config.attention]
    # A group of one or two channels would normalise away most of the embedding that is added to it.
    groups = max(g for g in (2, 4, 8, 16, 32) if math.gcd(*config.widths) % g == 0 and 3 * g <= min(config.widths))
    conditioning: dict[str, int | str | None]
    if cross:  # these blocks read `attention_head_dim` as the number of heads
        conditioning = {"cross_attention_dim": _TOKEN_WIDTH, "attention_head_dim": _HEADS}
    else:
        conditioning = {
            "attention_head_dim": math.gcd(64, *itertools.compress(config.widths, config.attention)),
            "mid_block_type": None if local else "UNetMidBlock2D",
            "class_embed_type": "identity",
            "resnet_time_scale_shift": "scale_shift",
        }
    unet = UNet2DConditionModel(
        in_channels=channels * (1 + local),
        out_channels=channels,
        block_out_channels=config.widths,
        layers_per_block=config.layers,
        down_block_types=[f"{kind}DownBlock2D" for kind in kinds],
        up_block_types=[f"{kind}UpBlock2D" for kind in reversed(kinds)],
        norm_num_groups=groups,
        dropout=config.dropout,
        **conditioning,
    )
    # The finest level has no dropout: it would cost the most there, and memorising happens at the coarse ones.
    for block in (unet.down_blocks[0], unet.up_blocks[-1]):
        for resnet in block.resnets:
            resnet.dropout.p = 0
    if not cross:  # cross-attention keeps the published initialisation
        for name, layer in unet.named_modules():
            if name.endswith(_BRANCH_ENDS):  # each block starts as the identity
                nn.init.zeros_(layer.weight)
                nn.init.zeros_(layer.bias)
    return unet


def condition_width(unet: UNet2DConditionModel) -> int:
    return int(unet.time_embedding.linear_2.out_features) if unet.class_embedding else _TOKENS * _TOKEN_WIDTH


def predict(unet: UNet2DConditionModel, z: Tensor, timesteps: Tensor, condition: Tensor) -> Tensor:
    """The output for z (B, C, H, W), timesteps (B,) and a condition (B, `condition_width`)."""
    if unet.class_embedding:
        output: Tensor = unet(z, timesteps, None, class_labels=condition).sample
    else:
        output = unet(z, timesteps, condition.unflatten(1, (_TOKENS, _TOKEN_WIDTH))).sample
    return output


def hidden_matrices(unet: UNet2DConditionModel) -> list[Tensor]:
    """The weights inside its blocks, which Muon suits."""
    blocks = unet.down_blocks, unet.mid_block, unet.up_blocks
    return [parameter for block in blocks if block for parameter in block.parameters() if parameter.ndim > 1]
