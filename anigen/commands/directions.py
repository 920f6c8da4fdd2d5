"""`anigen directions`: a named latent direction of a StyleGAN."""

import logging

from anigen.api.directions import find_direction
from anigen.api.settings import FindDirection
from anigen.commands.cli import usage
from anigen.runtime.settings import Values

log = logging.getLogger(__name__)

SETTINGS = FindDirection


def main(values: Values) -> None:
    found = find_direction(**values)
    example = usage.command_line("sample", run=values["run"], checkpoint=values["checkpoint"], edit=f"{found.name}:1")
    if found.success is not None:
        log.info(f"At strength 1, {found.success:.0%} of pictures have the attribute, by the direction's own gauge.")
    log.info(f"Wrote {found.path}. {found.name}.png shows it at several strengths. To use it:\n  {example}")
