"""Loading a trained model."""

import contextlib
import gc
import os
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from anigen.models import registry
from anigen.runtime.errors import UserError
from anigen.runtime.files import user_path
from anigen.runtime.isolation import environment_kept
from anigen.runtime.settings import AnyPath
from anigen.training.run import Run

if TYPE_CHECKING:  # torch takes seconds to import, and a wrong path should be reported before that
    from anigen.models.base import Model


@environment_kept()
def load(path: AnyPath, checkpoint: str | None = None, device: str = "auto") -> "Model":
    """Load a run folder or an exported .safetensors file, ready to `sample`.

    `checkpoint` picks one of a run's snapshots: "best", "last", or its kimg, such as "200". The default is its export.
    """
    file = Run(user_path(path)).weights(checkpoint)
    with _uncollected():
        from anigen.models import export
        from anigen.runtime import devices

        model = export.load(file).to(devices.pick_device(device))
    model.home = Run.holding(file).folder
    model.file = file
    return model


def resolve(run: "AnyPath | Model", checkpoint: str | None = None, device: str = "auto") -> "Model":
    """For a function that takes a loaded model or the path of one."""
    if isinstance(run, str | os.PathLike):
        return load(run, checkpoint, device)
    if checkpoint:
        raise UserError("`checkpoint` picks a snapshot to load, and this model is loaded already. Leave it out.")
    return run


def dataset_path(model: "Model", given: AnyPath | None) -> str:
    """The dataset that was named, or else the one that the model's run trained on."""
    from anigen.training import run_data

    return os.fspath(given) if given else run_data.data_path(Run(model.home))


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Pause the garbage collector, which would spend a third of the time on the objects that importing torch makes."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def import_model(path: Path) -> "Model":
    """The model in another tool's file."""
    from anigen.pretrained import foreign

    contents = foreign.read(path)
    for importer in map(pkgutil.resolve_name, registry.IMPORTERS):
        try:
            model: Model | None = importer(contents)
        except UserError as error:
            raise UserError(f"Cannot import {path}: {error}") from None
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise UserError(f"Cannot import {path}: it is not laid out as its format should be ({error!r}).") from None
        if model:
            return model
    raise UserError(f"{path} holds no model that anigen can import: a StyleGAN2, or Anime-Elite's diffusion.")
