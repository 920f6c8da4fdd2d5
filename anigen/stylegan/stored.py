"""Directions and projected pictures as files. Each holds styles, (styles, w_dim), that suit one model only."""

import difflib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import safetensors
import safetensors.torch
from pydantic import JsonValue
from torch import Tensor

from anigen.models.base import Model
from anigen.runtime.errors import UserError, check_format
from anigen.runtime.files import atomic, check_ours, user_path
from anigen.runtime.settings import Settings
from anigen.stylegan.adaptation import Adaptation

PLAIN, ADAPTED = 1, 2  # formats. A file takes the second only if it holds an adaptation.
SUFFIX = ".safetensors"

Kind = Literal["direction", "latent"]


class Description(Settings):
    format: int = PLAIN
    kind: Kind
    model: str  # its weights' hash
    kimg: float
    layers: list[int]  # to which a direction applies, unless others are asked for
    settings: dict[str, JsonValue]  # how it was made


class Stored(NamedTuple):
    styles: Tensor
    description: Description
    adaptation: Adaptation | None = None


@runtime_checkable
class Styles(Protocol):
    """What such a file holds, in memory."""

    @property
    def styles(self) -> Tensor: ...

    @property
    def description(self) -> Description: ...


def folder_of(model: Model) -> Path:
    return model.home / "directions"


def described(
    model: Model, kind: Kind, layers: Sequence[int], settings: dict[str, JsonValue], adapted: bool = False
) -> Description:
    made, version = model.provenance, ADAPTED if adapted else PLAIN
    return Description(
        format=version, kind=kind, model=made.hash, kimg=made.kimg, layers=list(layers), settings=settings
    )


def save(path: Path, styles: Tensor, description: Description, adaptation: Adaptation | None = None) -> None:
    assert (adaptation is not None) == (description.format == ADAPTED)
    tensors = {"styles": styles, **(adaptation._asdict() if adaptation else {})}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic(path) as file:
        file.write(safetensors.torch.save(tensors, {"anigen_styles": description.model_dump_json()}))


def read(path: Path) -> Stored:
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    adaptation = None
    try:
        with safetensors.safe_open(path, "pt") as file:
            values, styles = json.loads((file.metadata() or {})["anigen_styles"]), file.get_tensor("styles").clone()
            if values["format"] != PLAIN:
                check_format(values["format"], ADAPTED, path)
                adaptation = Adaptation(*(file.get_tensor(name).clone() for name in Adaptation._fields))
                if adaptation(styles).shape != styles.shape:
                    raise ValueError
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, IndexError, RuntimeError):
        raise UserError(f"{path} is damaged, or was not made by `anigen directions` or `anigen project`.") from None
    return Stored(styles, Description.parse(values, f"{path}: "), adaptation)


def _is_ours(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return "anigen_styles" in (file.metadata() or {})
    except (safetensors.SafetensorError, OSError):
        return False


def check_free(path: Path, wanted: Description, overwrite: bool, setting: str = "out") -> None:
    check_ours(path, _is_ours, setting)
    if not path.exists() or overwrite or (found := read(path).description) == wanted:
        return
    if found == wanted.model_copy(update={"format": PLAIN}):
        raise UserError(
            f"{path} is not calibrated, and that would change its pictures. Add calibrate=false to keep it so, or "
            "overwrite=true."
        )
    raise UserError(f"{path} was made with other settings or weights. Choose another, or add overwrite=true.")


def load(source: object, model: Model, kind: Kind) -> Stored:
    """A file or `Styles`, which must have been made with these weights."""
    if not isinstance(source, Path | Styles):
        raise UserError(f"{kind}= takes the result of `project`, or its file. Give an array as z= or w=.")
    found = read(source) if isinstance(source, Path) else Stored(source.styles, source.description)
    styles, description, adaptation = found
    path = source if isinstance(source, Path) else f"{kind}="
    if description.kind != kind:
        raise UserError(f"{path} holds a {description.kind}, not a {kind}.")
    if description.model != model.provenance.hash:
        raise UserError(
            f"{path} was made with other weights, at {description.kimg:.10g} kimg. If that was this run, add "
            f"checkpoint={description.kimg:.10g}; or make it again, with overwrite=true."
        )
    adaptation = adaptation and Adaptation(*(each.to(model.device) for each in adaptation))
    return Stored(styles.to(model.device), description, adaptation)


def direction_file(model: Model, name: str) -> Path:
    if name.endswith(SUFFIX):
        return user_path(name)
    if name not in (known := sorted(path.stem for path in folder_of(model).glob(f"*{SUFFIX}"))):
        nearest = ", ".join(difflib.get_close_matches(name, known, n=8, cutoff=0)) or "none"
        raise UserError(
            f'There is no direction "{name}" in {folder_of(model)}, which has {nearest}. See `anigen directions`.'
        )
    return folder_of(model) / f"{name}{SUFFIX}"
