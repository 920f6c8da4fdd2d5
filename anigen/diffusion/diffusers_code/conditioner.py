"""The part of an anigen diffusion model that turns a prompt into the UNet's condition."""

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config


class Conditioner(ModelMixin, ConfigMixin):  # type: ignore[misc]
    """`tags` are its inputs' names, unless it reads a text's embedding, less the `mean`."""

    @register_to_config  # type: ignore[untyped-decorator]
    def __init__(self, widths: list[int], tags: list[str], patch: int, size: list[int]) -> None:
        super().__init__()
        self.first, self.second = torch.nn.Linear(widths[0], widths[1]), torch.nn.Linear(widths[1], widths[2])
        self.register_buffer("mean", torch.zeros(widths[0]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        condition: torch.Tensor = self.second(torch.nn.functional.silu(self.first(x)))
        return condition
