"""The file from which a run continues: tensors and plain containers, and nothing that could run."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from anigen.errors import UserError, check_format
from anigen.files import atomic

FORMAT = 1


def save(path: Path, state: Mapping[str, Any]) -> None:
    with atomic(path) as file:
        torch.save({"format": FORMAT, **state}, file)


def load(path: Path) -> dict[str, Any]:
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        check_format(state["format"], FORMAT, path)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, TypeError, ValueError):
        raise UserError(
            f"{path} is damaged, or is no checkpoint of anigen's. Restore it, or start from the run's "
            f"export with init={path.parent.parent} and another run=."
        ) from None
    return state
