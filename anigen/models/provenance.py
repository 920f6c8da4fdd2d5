"""Where a model's weights came from, as its export records it."""

from typing import Literal

from pydantic import ConfigDict

from anigen.runtime.settings import Settings, Values

Size = Literal["tiny", "small", "base"]


class Provenance(Settings):
    """An export stores only the fields that were set."""

    model_config = ConfigDict(extra="ignore")

    imported: str | None = None  # the tool whose file it came from
    name: str = ""
    dataset: str = ""
    pictures: int = 0
    kimg: float = 0
    minutes: float = 0
    hardware: str = ""
    size: Size = "base"
    batch: int = 0
    seed: int = 0
    fine_tuned: bool = False
    trigger: str | None = None  # the tags that every picture of the dataset was given
    scores: Values = {}  # noqa: RUF012
    hash: str = ""  # of the weights
