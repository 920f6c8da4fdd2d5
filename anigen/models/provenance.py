"""Where a model's weights came from, as its export records it."""

from collections.abc import Mapping
from typing import Any, Literal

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


def shown_fd(scores: Mapping[str, Any]) -> str:
    return f"FD {scores['fd']:.1f}{beside_real(scores)}"


def beside_real(scores: Mapping[str, Any]) -> str:
    """What follows an FD wherever it is shown: that of real pictures at the same counts."""
    if scores.get("fd_real") is None:
        return ""
    return f" (real pictures: {'about ' * bool(scores.get('fd_real_estimated'))}{scores['fd_real']:.1f})"
