"""What every trained model is. What only some can do is in capabilities.py and pictures.py."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import nn

from anigen.data.metadata.tags import Vocabulary
from anigen.models.provenance import Provenance
from anigen.runtime.settings import PATH, PATH_OR_HUB, Settings, Values, marked, sides


class Example(NamedTuple):
    """A first thing to try with a model."""

    command: str
    settings: Mapping[str, str]
    code: str  # Python that uses `model`


class Model(nn.Module):
    """The networks, with the config, resolution and vocabulary that using them needs. An export holds exactly this."""

    family: ClassVar[str]
    summary: ClassVar[str] = ""  # for the model card
    config_class: ClassVar[type[Settings]]  # what the networks are built from; a recipe's config extends it
    sampling_class: ClassVar[type[Settings]] = Settings  # the options that it takes when it is used
    batch_pixels: ClassVar[Mapping[str, int]] = {"cpu": 2**16, "cuda": 2**21, "mps": 2**19}

    def __init__(self, config: Settings, resolution: tuple[int, int], vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config = config
        self.resolution = resolution  # (width, height)
        self.vocabulary = vocabulary
        self.home = Path()  # of a loaded model: its run's folder, or the one that its file is in
        self.file: Path | None = None  # the weights that it was loaded from
        self.provenance = Provenance()

    if TYPE_CHECKING:  # what a loaded model can do depends on its file

        def __getattr__(self, name: str) -> Any: ...

    def __repr__(self) -> str:
        facts = [sides(self.resolution), f"{self.parameter_count / 1e6:.1f}M parameters", f"{len(self.tags)} tags"]
        return f"<{type(self).__name__}: {', '.join(facts)}, {self.provenance.kimg:g} kimg, on {self.device}>"

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    @property
    def max_batch(self) -> int:
        """Pictures in a batch that keeps the device busy, and fits it."""
        return max(1, self.batch_pixels[self.device.type] // math.prod(self.resolution))

    @property
    def tags(self) -> list[str]:
        return list(self.vocabulary.ids)

    def knows(self, tag: str) -> bool:
        """Whether the networks are conditioned on that tag."""
        return tag in self.vocabulary.ids

    def public_config(self) -> Values:
        """The config as an export stores it, naming no folder of this machine."""
        values, kind = self.config.model_dump(mode="json"), type(self.config)
        for name in (*marked(kind, PATH), *marked(kind, PATH_OR_HUB)):
            if (path := values[name]) and (
                name in marked(kind, PATH) or Path(path).is_absolute() or Path(path).exists()
            ):
                values[name] = Path(path).name
        return values

    @property
    def external_networks(self) -> dict[str, str]:
        """The names of those that it needs and an export does not hold, by their roles."""
        return {}

    def parse_options(self, options: Mapping[str, object]) -> Settings:
        """The options, checked and with this model's defaults."""
        return self.sampling_class.parse(options)

    def recorded(self, options: Mapping[str, object]) -> Values:
        """The options and the weights' hash, as a picture's metadata records them."""
        return {**self.parse_options(options).model_dump(mode="json"), "model": self.provenance.hash}

    def initialise_from(self, parent: "Model") -> None:
        """Take the weights of another model of this family, to fine-tune them. This vocabulary extends that one."""
        self.load_state_dict(parent.state_dict())

    def example(self, prompt: str) -> Example:
        return Example("evaluate", {}, "print(model)")

    @contextlib.contextmanager
    def without_dropout(self) -> Iterator[None]:
        """For a run without an averaged copy, whose previews come from the network that it is training."""
        if not self.training:  # a loaded model, which other threads may be using
            yield
            return
        self.eval()
        try:
            yield
        finally:
            self.train()
