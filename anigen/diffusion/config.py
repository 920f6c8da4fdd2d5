"""The settings of a diffusion model, and their defaults. conf/model/diffusion.yaml describes each one."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from anigen.settings import Probability, Settings
from anigen.training.settings import Size

Width = Annotated[int, Field(ge=8, le=4096, multiple_of=8)]
Depth = Annotated[int, Field(ge=0, le=16)]
Beta = Annotated[float, Field(ge=0, lt=1)]

# A model that starts from another's weights must share these.
ARCHITECTURE = ("patch", "widths", "layers", "attention", "heads", "conditioning", "prediction")


class Config(Settings):
    patch: int = Field(ge=1, le=16)
    widths: list[Width] = Field(min_length=1, max_length=8)
    layers: Annotated[Depth, Field(ge=1)]
    attention: list[Depth]
    heads: PositiveInt
    conditioning: Literal["embedding", "cross_attention"]
    max_tags: NonNegativeInt

    prediction: Literal["v", "epsilon"]
    shift: float = Field(ge=-10, le=10)
    stratified: bool
    spread: float = 1.0
    mid: bool = True
    block: str = 'attn'
    wsig: float = 0

    dropout: Beta
    mirror: bool
    augment: Probability
    drop_prompt: Probability
    thin_prompt: Probability

    optimizer: Literal["muon", "adamw"]
    lr: PositiveFloat
    betas: tuple[Beta, Beta]
    weight_decay: NonNegativeFloat
    warmup_steps: NonNegativeInt
    decay_steps: NonNegativeInt
    ema_gamma: NonNegativeFloat

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if len(self.attention) != len(self.widths):
            raise ValueError(f"attention={self.attention} needs one number for each of widths={self.widths}")
        if any(width % self.heads for width in self.widths):
            raise ValueError(f"heads={self.heads} must divide each of widths={self.widths}")
        return self


def defaults(size: Size, resolution: tuple[int, int], pictures: int) -> dict[str, Any]:
    side = math.sqrt(resolution[0] * resolution[1])
    widths = {"tiny": [32, 64, 96], "small": [64, 128, 192], "base": [128, 256, 256]}[size]
    return {
        "patch": 2,
        "widths": widths,
        "layers": 1 if size == "tiny" else 2,
        "attention": [0, 0, 1],
        "heads": 4,
        "conditioning": "embedding",
        "prediction": "v",
        "shift": round(2 * math.log(64 / side), 2),
        "dropout": 0,
        "augment": 0,
        "lr": 2e-3,
        "decay_steps": 0,
        "weight_decay": 0,
    }
