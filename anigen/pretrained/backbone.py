"""A frozen EfficientNet, whose features a discriminator can judge pictures by."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from anigen.pretrained.names import EFFICIENTNET
from anigen.pretrained.weights import WeightsFile
from anigen.runtime.errors import UserError
from anigen.runtime.files import user_path

LEVELS, STRIDE = 4, 32  # of features, and the pixels to a cell of the coarsest


class Backbone(nn.Module):
    """`name` is one of timm's EfficientNets on the Hub, or a folder with its config.json and model.safetensors.

    Its weights are non-persistent buffers, so that no optimiser or checkpoint includes them.
    """

    gain: Tensor
    offset: Tensor

    def __init__(self, name: str, setting: str) -> None:
        super().__init__()
        network = _load(name, setting)
        _fold_norms(network)
        self.stages = nn.ModuleList([nn.Sequential(network.conv_stem, network.bn1), *network.blocks])
        self.checksum = sum(float(each.detach().abs().sum()) for each in self.parameters())
        for module in self.modules():
            if isinstance(module, nn.SiLU):  # in place, autograd would first copy its input
                module.inplace = False
            for key, parameter in list(module.named_parameters(recurse=False)):
                delattr(module, key)
                module.register_buffer(key, parameter.detach(), persistent=False)
        mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
        self.register_buffer("gain", 0.5 / std, persistent=False)
        self.register_buffer("offset", (0.5 - mean) / std, persistent=False)
        if self.state_dict():
            raise UserError(f"{setting}={name} has layers that anigen cannot freeze. Use {EFFICIENTNET}.")
        self.widths = [x.shape[3] for x in self(torch.zeros(1, 3, STRIDE, STRIDE))]

    def forward(self, pictures: Tensor) -> list[Tensor]:
        """Pictures (B, 3, H, W) in [-1, 1] to features (B, h, w, C) at 1/4, 1/8, 1/16 and 1/32 of their sides."""
        x = torch.addcmul(self.offset, pictures, self.gain).to(self.gain.dtype, memory_format=torch.channels_last)
        last = {}
        for stage in self.stages:
            x = stage(x)
            last[x.shape[2]] = x.permute(0, 2, 3, 1)
        return list(last.values())[-LEVELS:]


def _load(name: str, setting: str) -> Any:
    import timm

    local = user_path(name).exists() or name.count("/") != 1
    _, weights = (
        (WeightsFile(f"{name}/{file}", setting) if local else WeightsFile(file, setting, name)).path()
        for file in ("config.json", "model.safetensors")
    )
    wanted = f"{setting}={name} is not one of timm's EfficientNets, such as {EFFICIENTNET}"
    try:
        with torch.random.fork_rng([]):
            network = timm.create_model(f"local-dir:{weights.parent}", pretrained=True)
    except Exception as error:  # timm, torch and safetensors each raise several kinds
        raise UserError(f"{wanted} ({repr(error)[:200]}).") from None
    if type(network).__name__ != "EfficientNet":
        raise UserError(f"{wanted}.")
    return network.eval()


def _fold_norms(network: nn.Module) -> None:
    """In these networks a batch norm follows its convolution, and holds the activation. Only that is left of it."""
    for module in list(network.modules()):
        for (_, conv), (name, norm) in itertools.pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                fused = nn.utils.fuse_conv_bn_eval(conv, norm)
                conv.weight, conv.bias = fused.weight, fused.bias
                setattr(module, name, norm.act)
