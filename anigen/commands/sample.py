"""`anigen sample`: pictures and their grid."""

import itertools
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from anigen.commands.loading import ModelCommand
from anigen.data.grids import grid, save_png
from anigen.errors import UserError
from anigen.files import locked
from anigen.settings import UserPath
from anigen.training import hardware
from anigen.training.model import parse_seeds

log = logging.getLogger(__name__)

_IN_GRID = 256  # pictures at most


class Sample(ModelCommand):
    prompt: str
    seeds: str | int
    out: UserPath | None
    overwrite: bool


def main(values: dict[str, Any]) -> None:
    settings, options = Sample.split(values)
    seeds = list(dict.fromkeys(parse_seeds(settings.seeds)))
    model = settings.load()
    pictures = model.stream(settings.prompt, seeds, **options)
    parameters = {
        "prompt": ", ".join(model.vocabulary.parse(settings.prompt)),
        **model.Sampling.parse(options).model_dump(mode="json"),
        "model": model.provenance["hash"],
    }
    out = settings.out or _new_folder()
    files = {out / f"{seed:06d}.png": parameters | {"seed": seed} for seed in seeds}
    sheet, sheet_parameters = out / "grid.png", parameters | {"seeds": seeds[:_IN_GRID]}
    with locked(out), hardware.device_errors("Lower batch=, or use device=cpu."):
        if not settings.overwrite:
            for path, wanted in files.items():
                _check_free(path, wanted)
            _check_free(sheet, parameters)  # more seeds of the same settings may redraw it
        shown: list[Image.Image] = []
        for path, picture in zip(files, tqdm(pictures, "Sampling", len(seeds), leave=False, disable=None), strict=True):
            save_png(path, picture, json.dumps(files[path], ensure_ascii=False))
            if len(shown) < _IN_GRID:
                shown.append(picture)
        save_png(sheet, grid(shown), json.dumps(sheet_parameters, ensure_ascii=False))
    log.info(f"Wrote {len(seeds):,} picture{'s' * (len(seeds) > 1)} and {sheet}")


def _new_folder() -> Path:
    for number in itertools.count():
        folder = Path("samples", f"{number:04d}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


def _check_free(path: Path, wanted: Mapping[str, Any]) -> None:
    if not path.exists():
        return
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            found = dict(json.loads(picture.info["parameters"]))
    except (OSError, KeyError, TypeError, ValueError):
        origin = "was not made by this command"
    else:
        if not (changed := [name for name in wanted if found.get(name) != wanted[name]]):
            return
        origin = f"was made with {changed[0]}={found.get(changed[0])}"
    raise UserError(f"{path} {origin}. Choose another out=, or add overwrite=true.")
