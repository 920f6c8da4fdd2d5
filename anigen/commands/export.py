"""`anigen export`: a model as other tools run it."""

import logging
from pathlib import Path
from typing import Any

from anigen.commands.loading import ModelCommand
from anigen.errors import UserError
from anigen.files import atomic
from anigen.settings import UserPath
from anigen.training.run import Run

log = logging.getLogger(__name__)


class Export(ModelCommand):
    device: str = "cpu"
    format: str | None
    out: UserPath | None
    overwrite: bool


def main(values: dict[str, Any]) -> None:
    settings, options = Export.split(values)
    model, weights = settings.load(), Run(settings.run).weights(settings.checkpoint)
    if not (kind := settings.format or next(iter(model.formats), None)):
        raise UserError(f"No other tool runs a {model.family} model. {weights} is all that anigen needs of it.")
    files = model.portable(kind, options)
    out = (
        _file(settings.out or weights.with_suffix(f".{kind}"), kind)
        if "" in files
        else settings.out or weights.with_name(f"{weights.stem}-{kind}")
    )
    for name, contents in files.items():
        if (path := out / name).exists() and not settings.overwrite and path.read_bytes() != contents:
            raise UserError(f"{out} holds another model. Choose another out=, or add overwrite=true.")
    for name, contents in files.items():
        with atomic(out / name) as file:
            file.write(contents)
    log.info(f"Wrote {out}")


def _file(out: Path, kind: str) -> Path:
    out = out / f"model.{kind}" if out.is_dir() or not out.suffix else out
    if out.suffix != f".{kind}":
        raise UserError(f"out={out} must be a folder, or end in .{kind}.")
    return out
