"""The part of an anigen diffusion model that turns a prompt into the UNet's condition, and holds its settings."""

from typing import Any

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config


class Conditioner(ModelMixin, ConfigMixin):  # type: ignore[misc]
    """`tags` are its inputs' names, unless it reads a text's embedding, less the `mean`.

    `shape` is that of what the UNet denoises: pixels, or latents less `latent_mean` and over `latent_spread`.
    `sampling` holds the pipeline's defaults. A model that is `guided` has a second set of layers, for its guide.
    """

    @register_to_config  # type: ignore[untyped-decorator]
    def __init__(
        self,
        widths: list[int],
        tags: list[str],
        patch: int,
        shape: list[int],
        sampling: dict[str, Any],
        guided: bool = False,
        latent_mean: list[float] | None = None,
        latent_spread: list[float] | None = None,
    ) -> None:
        super().__init__()
        inputs, hidden, outputs = widths
        self.nets = torch.nn.ModuleList(
            torch.nn.Sequential(torch.nn.Linear(inputs, hidden), torch.nn.SiLU(), torch.nn.Linear(hidden, outputs))
            for _ in range(1 + guided)
        )
        self.register_buffer("mean", torch.zeros(inputs))

    def forward(self, x: torch.Tensor, guide: bool = False) -> torch.Tensor:
        condition: torch.Tensor = self.nets[guide](x)
        return condition
