"""The settings of a training run. conf/train.yaml and its groups describe each one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from anigen.errors import UserError
from anigen.settings import Beta, Probability, Resolution, Settings, UserPath, flatten

Size = Literal["tiny", "small", "base"]
Score = Literal["combined", "neighbours", "mahalanobis", "low_logit", "high_logit", "both_logits"]


@dataclass(frozen=True)
class Recipe:
    """What a family recommends, for the settings that the user leaves open."""

    model: dict[str, Any]
    batch: int
    kimg: float
    max_tags: int = 0  # in the vocabulary
    fill: Callable[[Any, Any], None] = lambda *_: None  # gives a new model its first weights, and may use the device


class Optimising(Settings):
    """The `model` settings of a family that trains one network with Muon or AdamW, and averages it."""

    optimizer: Literal["muon", "adamw"]
    lr: PositiveFloat
    betas: tuple[Beta, Beta]
    warmup_steps: NonNegativeInt
    decay_steps: NonNegativeInt
    ema_gamma: NonNegativeFloat


class Data(Settings):
    path: str | None = Field(min_length=1)
    mix: str | None
    balance: Probability | None
    cache_gb: NonNegativeFloat
    workers: NonNegativeInt | None


class Trainer(Settings):
    accelerator: Literal["auto", "cuda", "mps", "cpu"]
    devices: PositiveInt
    num_nodes: PositiveInt
    precision: Literal["bf16", "fp16", "fp32"] | None
    compile: bool | None
    graph: bool
    accumulate: PositiveInt
    gradient_checkpointing: bool
    shard: bool
    memory_gb: PositiveFloat | None

    @property
    def ranks(self) -> int:
        return self.devices * self.num_nodes


class Logger(Settings):
    mode: Literal["offline", "online", "disabled"]
    project: str = "anigen"
    entity: str | None = None


class Evaluate(Settings):
    count: NonNegativeInt
    extractor: str

    @field_validator("count")
    @classmethod
    def _check_count(cls, count: int) -> int:
        if count == 1:
            raise ValueError("give at least 2 samples, or 0 for no evaluation")
        return count


class Pruning(Settings):
    rounds: NonNegativeInt
    fraction: float = Field(0.01, gt=0, le=0.5)
    every_kimg: PositiveFloat | None = None
    score: Score = "combined"


class Training(Settings):
    """None stands for a value that is chosen when the run starts, or kept when it continues."""

    run: UserPath | None
    name: str | None
    init: UserPath | None
    checkpoint: str | None
    kimg: PositiveFloat | None
    minutes: PositiveFloat | None
    size: Size | None
    resolution: Resolution | None
    random_crop: bool | None
    zoom: Annotated[float, Field(ge=1, le=64)] | Literal["native"] | None
    batch: PositiveInt | None
    seed: int = Field(ge=0, lt=2**32)
    dry_run: bool
    rank_by: str | None
    log_steps: PositiveInt
    save_minutes: PositiveFloat
    snapshot_kimg: PositiveFloat | None
    data: Data
    model: dict[str, Any]
    trainer: Trainer
    logger: Logger
    evaluate: Evaluate
    prune: Pruning

    def continuing(self, stored: Mapping[str, Any]) -> "Training":
        """These settings, completed from those of the run that they continue. Its recipe cannot change."""
        asked = self.model_dump(mode="json")
        fixed = "init", "checkpoint", "size", "resolution", "random_crop", "zoom", "batch", "seed", "model"
        recipe = {name: asked[name] for name in fixed}
        drawn = {name: asked["data"][name] for name in ("mix", "balance")}
        before = flatten(stored)
        if (family := stored["model"]["family"]) != self.model["family"]:
            raise UserError(f"{self.run} is a {family} run. Add model={family}, or choose another run=.")
        conflicts = [
            f"{name}={value} (the run has {before.get(name)})"
            for name, value in flatten(recipe | {"data": drawn}).items()
            if value is not None and value != before.get(name)
        ]
        if conflicts:
            raise UserError(
                f"{self.run} cannot continue with {', '.join(conflicts)}. Use the run's values, or another run=."
            )
        kept = [*recipe, *(() if self.kimg or self.minutes else ("kimg", "minutes"))]
        asked["data"] |= {name: stored["data"].get(name) for name in drawn}
        asked["data"]["path"] = self.data.path or stored["data"]["path"]
        return Training.parse(asked | {name: stored.get(name) for name in kept})
