"""The network that trains: the conditioner, and the backbone on patches of the codec's cells."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anigen.diffusion import backbone
from anigen.diffusion.conditioning import Conditioner
from anigen.diffusion.config import Config
from anigen.diffusion.diffusers_code import enlarging
from anigen.diffusion.process import cosine_log_snr

_DETAIL_SPREAD = 0.1  # to begin with


class _OnPatches(nn.Module):
    def __init__(self, config: Config, channels: int, tags: int, local: bool = False) -> None:
        super().__init__()
        self.patch = config.patch
        self.multiple = config.patch * 2 ** (len(config.widths) - 1)
        self.unet = backbone.build(config, channels * config.patch**2, local)
        self.conditioner = Conditioner(config, tags, backbone.condition_width(self.unet))

    def initialise_from(self, parent: "_OnPatches") -> None:
        """This part alone."""
        self.unet.load_state_dict(parent.unet.state_dict())
        self.conditioner.load_state_dict(self.conditioner.inherited_state(parent.conditioner))
        for name, weight in self.named_parameters(recurse=False):
            weight.detach().copy_(parent.get_parameter(name))

    def predict(self, z: Tensor, timesteps: Tensor, prompts: Tensor, labels: Tensor) -> Tensor:
        height, width = z.shape[2:]
        if height % self.multiple or width % self.multiple:
            z = F.pad(z, (0, -width % self.multiple, 0, -height % self.multiple))
        patches = F.pixel_unshuffle(z, self.patch).contiguous(memory_format=torch.channels_last)
        output = backbone.predict(self.unet, patches, timesteps, self.conditioner(prompts, labels))
        return F.pixel_shuffle(output, self.patch)[:, :, :height, :width].float()


class Detail(_OnPatches):
    """What a move to a higher resolution adds: a shallow UNet that corrects the enlarged output, at first by zero."""

    log_snr: Tensor

    def __init__(self, config: Config, channels: int, tags: int, stage: int) -> None:
        ratio, patch = config.enlargements[stage]
        levels = max(2, round(math.log2(ratio)) + 1)
        shape = {"patch": patch, "widths": config.widths[:1] * levels, "attention": [False] * levels}
        super().__init__(config.model_copy(update=shape | {"conditioning": "embedding"}), channels, tags, local=True)
        self.ratio, self.prediction = ratio, config.prediction
        self.log_spread = nn.Parameter(torch.full((channels,), math.log(_DETAIL_SPREAD)))
        shift = config.shift + sum(2 * math.log(later) for later, _ in config.enlargements[stage + 1 :])
        self.register_buffer("log_snr", cosine_log_snr(shift).float(), persistent=False)

    def forward(self, small: backbone.Network, z: Tensor, timesteps: Tensor, prompts: Tensor, labels: Tensor) -> Tensor:
        output, hints = enlarging.enlarged(
            lambda inner: small(inner, timesteps, prompts, labels),
            z,
            self.log_snr[timesteps.long()],
            self.ratio,
            self.log_spread.exp().view(-1, 1, 1),
            self.prediction,
        )
        return output + self.predict(hints, timesteps, prompts, labels)


class Denoiser(_OnPatches):
    def __init__(self, config: Config, channels: int, tags: int) -> None:
        super().__init__(config, channels, tags)
        self.details = nn.ModuleList(Detail(config, channels, tags, i) for i in range(len(config.enlargements)))

    @property
    def stages(self) -> list[Detail]:
        """`details`, with their type."""
        return [each for each in self.details if isinstance(each, Detail)]

    @property
    def parts(self) -> list[_OnPatches]:
        """Coarsest first."""
        return [each for each in self.modules() if isinstance(each, _OnPatches)]

    def forward(self, z: Tensor, timesteps: Tensor, prompts: Tensor, labels: Tensor) -> Tensor:
        """z (B, C, H, W) of any size, at timesteps (B,), to the prediction of v or ε, shaped like z."""
        network: backbone.Network = self.predict
        for detail in self.details:
            network = functools.partial(detail, network)
        return network(z, timesteps, prompts, labels)
