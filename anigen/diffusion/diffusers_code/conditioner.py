"""The part of an anigen diffusion model that turns a prompt into the UNet's condition, and holds its settings."""

from typing import Any

import torch
from diffusers import ConfigMixin, ModelMixin, UNet2DConditionModel
from diffusers.configuration_utils import register_to_config


def _layers(inputs: int, hidden: int, outputs: int) -> torch.nn.Sequential:
    return torch.nn.Sequential(torch.nn.Linear(inputs, hidden), torch.nn.SiLU(), torch.nn.Linear(hidden, outputs))


class Stage(torch.nn.Module):
    """What a move to a higher resolution added: a UNet for the detail, with layers of its own for the prompt."""

    spread: torch.Tensor

    def __init__(self, channels: int, unet: dict[str, Any], widths: list[int], patch: int, ratio: float) -> None:
        super().__init__()
        self.unet, self.net, self.patch, self.ratio = UNet2DConditionModel(**unet), _layers(*widths), patch, ratio
        self.register_buffer("spread", torch.zeros(channels))


class Conditioner(ModelMixin, ConfigMixin):  # type: ignore[misc]
    """`tags` are its inputs' names, unless it reads a text's embedding, less the `mean`.

    `shape` is that of what the UNet denoises: pixels, or latents less `latent_mean` and over `latent_spread`.
    `sampling` holds the pipeline's defaults. Each of the pipeline's `networks` has a set of layers.
    `details` describe an enlarged model's stages, coarsest first. The base knows the first `kept_tags`.
    """

    @register_to_config  # type: ignore[untyped-decorator]
    def __init__(
        self,
        widths: list[int],
        tags: list[str],
        patch: int,
        shape: list[int],
        sampling: dict[str, Any],
        networks: list[str],
        latent_mean: list[float] | None = None,
        latent_spread: list[float] | None = None,
        details: list[dict[str, Any]] | None = None,
        triggers: list[str] | None = None,
        guide_knows_triggers: bool = True,
        kept_tags: int | None = None,
    ) -> None:
        super().__init__()
        self.nets = torch.nn.ModuleDict({name: _layers(*widths) for name in networks})
        self.stages = torch.nn.ModuleDict(
            {name: torch.nn.ModuleList(Stage(shape[0], **each) for each in details or ()) for name in networks}
        )
        self.register_buffer("mean", torch.zeros(widths[0]))

    def forward(self, x: torch.Tensor, network: str = "unet") -> torch.Tensor:
        condition: torch.Tensor = self.nets[network](x)
        return condition
