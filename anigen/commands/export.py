"""`anigen export`: a model as a file that other tools run."""

import logging
from typing import Any

from anigen.commands.loading import ModelCommand
from anigen.errors import UserError
from anigen.files import atomic
from anigen.settings import UserPath
from anigen.training.run import Run

log = logging.getLogger(__name__)


class Export(ModelCommand):
    device: str = "cpu"
    format: str
    out: UserPath | None
    overwrite: bool


def main(values: dict[str, Any]) -> None:
    settings = Export.parse(values)
    out = settings.out or Run(settings.run).weights(settings.checkpoint).with_suffix(f".{settings.format}")
    if out.is_dir() or not out.suffix:
        out /= f"model.{settings.format}"
    if out.suffix != f".{settings.format}":
        raise UserError(f"out={out} must be a folder, or end in .{settings.format}.")
    contents = settings.load().portable(settings.format)
    if out.exists() and not settings.overwrite and out.read_bytes() != contents:
        raise UserError(f"{out} holds another model. Choose another out=, or add overwrite=true.")
    with atomic(out) as file:
        file.write(contents)
    log.info(f"Wrote {out}")
