"""A small AutoencoderKL whose weights are set so that it works, without training."""

import shutil
from pathlib import Path

import safetensors.torch
import torch
from diffusers import AutoencoderKL

CHANNELS = 5
WEIGHTS = "diffusion_pytorch_model.safetensors"
_GAIN = 8  # of the channels that hold a constant. They swamp each norm, which leaves it nearly linear.


@torch.no_grad()
def write_autoencoder(folder, seed=0, levels=2):
    """A cell's first three channels are its colour, scaled and shifted far from [-1, 1]. The others are unused.

    Its residual branches end in zeros, so their other weights, which `seed` draws, change only its checksum.
    """
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * levels,
            up_block_types=["UpDecoderBlock2D"] * levels,
            block_out_channels=[8] * levels,
            latent_channels=CHANNELS,
            norm_num_groups=1,
            use_quant_conv=False,
            use_post_quant_conv=False,
        )
    for name, layer in network.named_modules():
        if name.endswith(("conv2", "to_out.0", "conv_in", "conv_out", "samplers.0.conv")):
            layer.weight.zero_()
            layer.bias.zero_()
        if name.endswith("downsamplers.0.conv"):
            layer.weight[:, :, :2, :2] = torch.eye(8)[:, :, None, None] / 4
        elif name.endswith("upsamplers.0.conv"):
            layer.weight[:, :, 1, 1] = torch.eye(8)
    scales, shifts, colours = torch.tensor([2.0, 5, 9]), torch.tensor([10.0, -4, 0]), range(3)
    # Each half's weights and biases, in and out. Channels 3 to 5 mirror the colour, so that the norm's mean is zero.
    halves = {network.encoder: (1, 0, scales, shifts), network.decoder: (1 / scales, -shifts / scales, 1, 0)}
    for half, (scale_in, shift_in, scale_out, shift_out) in halves.items():
        for sign, rows in ((1, colours), (-1, range(3, 6))):
            half.conv_in.weight[rows, colours, 1, 1] = sign * scale_in * torch.ones(3) / 8
            half.conv_in.bias[rows] = sign * shift_in * torch.ones(3) / 8
            half.conv_out.weight[colours, rows, 1, 1] = sign * scale_out * torch.ones(3)  # silu(x) - silu(-x) = x
        half.conv_in.bias[6:] = torch.tensor([_GAIN, -_GAIN])
        half.conv_norm_out.weight.fill_(4 * _GAIN)
        half.conv_out.bias[:3] = shift_out
    network.save_pretrained(folder)
    return folder


def changed_copy(source, folder, change):
    """`change` takes each weight's name and value."""
    path = Path(shutil.copytree(source, folder), WEIGHTS)
    weights = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file({name: change(name, weight) for name, weight in weights.items()}, path)
    return folder
