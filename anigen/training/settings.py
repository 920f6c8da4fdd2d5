"""The settings of a training run."""

from collections.abc import Collection
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from anigen.data.metadata import tags
from anigen.models.provenance import Size
from anigen.pretrained.names import DINOV2, Score
from anigen.runtime.errors import UserError
from anigen.runtime.settings import Beta, Probability, Resolution, Settings, UserPath, Values, flatten, nested
from anigen.training import locations

DEFAULT_RECIPE = "diffusion"
_FIXED = (
    *("init", "checkpoint", "size", "resolution", "random_crop", "zoom", "batch", "seed", "trigger"),
    *("model", "data.mix", "data.balance", "evaluate.held_out"),
)
BUDGETS = "kimg", "minutes"  # giving either replaces both
# What a run did before it stored these settings.
_WHERE_NOT_STORED = {"early_stop": False, "keep_snapshots": 0, "evaluate.held_out": 0}
_KEPT_SNAPSHOTS = 12
# These describe one command or one machine, so a run does not remember them.
_OF_THE_MOMENT = "run", "dry_run", "trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.shard"


class Defaults(NamedTuple):
    """What suits a size and a dataset."""

    model: Values
    batch: int
    kimg: float


class OptimiserConfig(Settings):
    """The `model` settings of a recipe that trains one network with Muon or AdamW, and averages it."""

    optimizer: Literal["muon", "adamw"] = "muon"
    """Muon, with AdamW for what is not a hidden matrix; or adamw for everything."""
    lr: PositiveFloat = 2e-3
    """The learning rate."""
    betas: tuple[Beta, Beta] = (0.9, 0.99)
    """AdamW's."""
    warmup_steps: NonNegativeInt = 100
    """Steps over which the rate rises."""
    decay_steps: NonNegativeInt = 5000
    """From here the rate falls as the inverse square root of the step; 0 keeps it constant."""
    ema_gamma: NonNegativeFloat = 16.97
    """The average of the weights spans about a twentieth of the run at 16.97, and a tenth at 6.94; 0 keeps none."""


class Data(Settings):
    path: str | None = Field(default=None, min_length=1)
    """A dataset, a folder or archive of pictures, or WebDataset shards; by default the built-in drawings."""
    mix: str | None = None
    """Further datasets and their shares of training, such as data/figures:0.3,data/hands:0.1."""
    balance: Probability | None = None
    """Show pictures with rare tags more often: 1 evens tags out, up to tenfold; 0.5 goes halfway."""
    cache_gb: NonNegativeFloat = 1.0
    """A dataset smaller than this, decoded, stays on the device."""
    workers: NonNegativeInt | None = None
    """Processes that decode a larger one."""


class Trainer(Settings):
    accelerator: Literal["auto", "cuda", "mps", "cpu"] = "auto"
    """Or cuda, mps or cpu."""
    devices: PositiveInt = 1
    """On each machine."""
    num_nodes: PositiveInt = 1
    """Machines."""
    precision: Literal["bf16", "fp16", "fp32"] | None = None
    """bf16, fp16 or fp32; by default the best that the device has."""
    compile: bool | None = None
    """By default on a GPU with Triton, for runs of five minutes or more."""
    graph: bool = True
    """Replay the step as a CUDA graph."""
    accumulate: PositiveInt = 1
    """Split each batch into this many parts: less memory, the same result."""
    gradient_checkpointing: bool = False
    """Recompute activations: less memory still, without compiling or graphs."""
    shard: bool = False
    """Split an in-betweener's GPT-2 among the devices with FSDP2, eagerly; needs model.optimizer=adamw."""
    memory_gb: PositiveFloat | None = None
    """A cap on the card's memory; by default what is free."""

    @property
    def ranks(self) -> int:
        return self.devices * self.num_nodes


class Logger(Settings):
    mode: Literal["offline", "online", "disabled"] = "offline"
    """wandb keeps its files in the run's folder; online uploads them, after `wandb login`."""
    project: str = "anigen"
    """wandb's project."""
    entity: str | None = None
    """wandb's user or team."""


class Evaluate(Settings):
    count: NonNegativeInt | Literal["auto"] | None = None
    """Samples that score each snapshot, such as 2048, or 0 for none. With auto, the default on a GPU, the count and
    the schedule keep scoring under 5% of the training time."""
    held_out: NonNegativeInt | None = None
    """Pictures that are kept out of training, to score against. Where the count is auto, a tenth of a dataset of
    1,000 or more, up to 1,024; otherwise none."""
    extractor: str = DINOV2
    """A DINOv2 model on the Hub, or a folder that holds one."""

    @field_validator("count")
    @classmethod
    def _check_count(cls, count: object) -> object:
        if count == 1:
            raise ValueError("give at least 2 samples, or 0 for no evaluation")
        return count

    def is_paced(self, device: str) -> bool:
        return self.count == "auto" or (self.count is None and device != "cpu")


class Pruning(Settings):
    rounds: NonNegativeInt = 0
    """In each, a GAN ranks its pictures and leaves out the most suspect. The dataset is not changed."""
    fraction: float = Field(default=0.01, gt=0, le=0.5)
    """The share that a round leaves out, of those that are left."""
    every_kimg: PositiveFloat | None = None
    """Between rounds: 50, or two passes if that is more."""
    score: Score = "combined"
    """What ranks them, as for `rank`."""


class Training(Settings):
    """None stands for a value that is chosen when the run starts."""

    run: UserPath | None = None
    """The run's folder; by default runs/<name>-<dataset>."""
    name: str | None = None
    """For that default folder; by default the model's."""
    init: UserPath | None = None
    """A run or an export to fine-tune."""
    checkpoint: str | None = None
    """Which snapshot of `init`: best, last, or its kimg."""
    trigger: str | None = None
    """A tag for every picture of data.path, such as "my style", with which a prompt then asks for them."""
    previews: tuple[str, ...] = ()
    """Prompts for the preview grids, a row each, as in "blue hair|red hair, smile"; by default real pictures' tags."""
    kimg: PositiveFloat | None = None
    """Stop after this many thousand images in all."""
    minutes: PositiveFloat | None = None
    """Stop after this much training in all."""
    early_stop: bool | None = None
    """End a scored run once it no longer improves, or memorises; by default unless kimg or minutes is given."""
    size: Size | None = None
    """tiny, small or base; tiny on a CPU, else base."""
    resolution: Resolution | None = None
    """64, or width x height such as 128x256."""
    random_crop: bool | None = None
    """Crop pictures of another shape anywhere, instead of at the centre."""
    zoom: Annotated[float, Field(ge=1, le=64)] | Literal["native"] | None = None
    """Also zoom in by up to this much, or `native` for patches of the pictures' own pixels."""
    batch: PositiveInt | None = None
    """Pictures in a step, over all devices."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Of the first weights, the order of the pictures and the noise."""
    dry_run: bool = False
    """Only say what would be trained."""
    rank_by: str | None = None
    """In a sweep, the column of metrics.csv that ranks the jobs; by default their exports' FD, else psnr."""
    log_steps: PositiveInt = 50
    """Steps between rows of metrics.csv."""
    save_minutes: PositiveFloat = 5
    """Minutes between checkpoints; each snapshot saves one too."""
    snapshot_kimg: PositiveFloat | None = None
    """Between snapshots; by default after 0.5, 1, 2, 3, 5, 10, 20 and 30 minutes, then hourly."""
    keep_snapshots: Annotated[int, Field(ge=3)] | Literal[0] | None = None
    """Snapshots and grids are thinned to this many, or 0 keeps all; by default 12, or all with snapshot_kimg."""
    data: Data = Data()
    model: Values = {}  # noqa: RUF012
    """The recipe's name as `family`, and its settings, which its own config describes."""
    trainer: Trainer = Trainer()
    logger: Logger = Logger()
    evaluate: Evaluate = Evaluate()
    prune: Pruning = Pruning()

    @field_validator("trigger")
    @classmethod
    def _spell_trigger(cls, trigger: str | None) -> str | None:
        if trigger is not None and not tags.split(trigger):
            raise ValueError('give a tag, such as "my style"')
        return trigger and ", ".join(tags.split(trigger))

    @field_validator("previews", mode="before")
    @classmethod
    def _split_previews(cls, prompts: object) -> object:
        if not isinstance(prompts, str):
            return prompts
        return [prompt.strip() for prompt in prompts.split("|")] if prompts else []

    @property
    def budget(self) -> tuple[float | None, float | None]:
        return self.kimg, self.minutes

    @property
    def snapshots_kept(self) -> int:
        usual = 0 if self.snapshot_kimg else _KEPT_SNAPSHOTS
        return usual if self.keep_snapshots is None else self.keep_snapshots

    def continuing(self, stored: Values, given: Collection[str]) -> "Training":
        """The settings of the run that these continue, changed by those that were `given`, which are dotted names."""
        typed = self.model_dump(mode="json")
        before, placed = (
            _WHERE_NOT_STORED | flatten(stored),
            flatten(locations.anchored(typed | {"model": {"family": stored["model"]["family"], **self.model}})),
        )
        changes = {
            name: value for name, value in flatten(typed).items() if _among(name, _OF_THE_MOMENT) or name in given
        }
        if changes.get("model.family", family := stored["model"]["family"]) != family:
            raise UserError(f"{self.run} is a {family} run. Leave out model=, or choose another run=.")
        conflicts = [
            f"{name}={value} (the run has {before.get(name)})"
            for name, value in changes.items()
            if _among(name, _FIXED) and value is not None and placed[name] != before.get(name)
        ]
        if conflicts:
            raise UserError(
                f"{self.run} cannot continue with {', '.join(conflicts)}. Use the run's values, or another run=."
            )
        changes = {name: value for name, value in changes.items() if not _among(name, (*_FIXED, *BUDGETS))}
        changes |= {name: typed[name] for name in BUDGETS if self.kimg or self.minutes}
        if self.kimg or self.minutes:
            changes["early_stop"] = bool(self.early_stop)
        changes["data.path"] = self.data.path or before["data.path"]
        return Training.parse(nested(before | changes))


def _among(name: str, names: Collection[str]) -> bool:
    return name in names or name.partition(".")[0] in names
