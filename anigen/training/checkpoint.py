"""The file from which a run continues: tensors and plain containers, and nothing that could run."""

import logging
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import NotRequired, TypedDict

import torch
from torch import Tensor

from anigen.runtime.errors import UserError, check_format
from anigen.runtime.files import atomic
from anigen.runtime.settings import Values
from anigen.training.step.fast_step import StepState

log = logging.getLogger(__name__)

FORMAT = 1
_FAULTS = (
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
)


class Progress(TypedDict):
    """All that training has changed. Data order and random numbers follow from the images seen."""

    weights: dict[str, Tensor]
    steps: list[StepState]
    images: int
    seconds: float
    rounds: NotRequired[list[Values]]  # of pruning within the run
    pruned_at: NotRequired[int]


class Identity(TypedDict):
    """What a run is, as opposed to how far it has come."""

    id: str
    settings: Values
    vocabulary: dict[str, int]
    dataset: str  # its contents
    pruned: NotRequired[int]  # the dataset's own count of exclusions
    held_out: NotRequired[dict[str, int]]  # keys, each with the sample that it was when it was last seen


class Checkpoint(Identity):
    format: int
    progress: Progress


class Damaged(UserError):
    pass


def previous(path: Path) -> Path:
    return path.with_stem("previous")


def save(path: Path, identity: Identity, progress: Progress) -> None:
    """The one that it replaces is kept, to fall back on."""
    with atomic(path, keep=previous(path)) as file:
        try:
            torch.save(Checkpoint(format=FORMAT, **identity, progress=progress), file)
        except RuntimeError as error:  # torch's writer hides why it could not write
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def load(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():  # torch does not check the sums that it wrote
                raise ValueError
            file.seek(0)
            state: Checkpoint = torch.load(file, map_location="cpu", weights_only=True)
            check_format(state["format"], FORMAT, path)
        except (*_FAULTS, OSError):
            raise Damaged(
                f"{path} is damaged, or is no checkpoint of anigen's. Restore it, or start from the run's "
                f"export with init={path.parent.parent} and another run=."
            ) from None
    return state


def latest(path: Path, tidy: bool) -> Checkpoint | None:
    """That one, or else the one before. With `tidy` a damaged one is set aside, so that it replaces no good one."""
    before = previous(path)
    try:
        return load(path)
    except FileNotFoundError:
        return load(before) if before.exists() else None
    except Damaged:
        if not before.exists():
            raise
    state = load(before)
    log.warning(f"{path} is damaged. Going back to {before.name}, at {state['progress']['images'] / 1000:g} kimg.")
    if tidy:
        path.replace(path.with_stem("damaged"))
    return state
