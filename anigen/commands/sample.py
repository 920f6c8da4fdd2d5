"""`anigen sample`: pictures and their grid."""

import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from pydantic import PositiveInt
from tqdm import tqdm

from anigen.commands.hands import HandCheck
from anigen.commands.loading import ModelCommand
from anigen.data.animations import save_animation
from anigen.data.grids import grid, png_parameters, save_png
from anigen.data.opening import open_dataset
from anigen.errors import UserError
from anigen.files import locked
from anigen.settings import Probability, UserPath
from anigen.training import hardware
from anigen.training.model import Figure, Model, parse_seeds
from anigen.training.ranking import Scorer
from anigen.training.settings import Score

log = logging.getLogger(__name__)

_IN_GRID = 256  # pictures at most


class Sample(ModelCommand):
    prompt: str
    seeds: str | int
    out: UserPath | None
    overwrite: bool
    drop_hands: bool
    hand_detector: str | None
    hand_threshold: Probability
    keep: PositiveInt | None
    score: Score
    data: str | None


def main(values: dict[str, Any]) -> None:
    settings, options = Sample.split(values)
    seeds = parse_seeds(settings.seeds)
    model = settings.load()
    parameters = {
        "prompt": ", ".join(model.vocabulary.parse(settings.prompt)),
        **model.Sampling.parse(options).model_dump(mode="json"),
        "model": model.provenance["hash"],
    }
    hands = (
        HandCheck(settings.hand_detector, settings.hand_threshold, settings.device)
        if settings.drop_hands or settings.hand_detector
        else None
    )
    out = settings.out or _new_folder()
    with locked(out), hardware.device_errors("Lower batch=, or use device=cpu."):
        if figure := model.figure(settings.prompt, seeds, **options):
            if hands or settings.keep:
                raise UserError("drop_hands= and keep= choose single pictures, and leave no holes in a figure.")
            _write_figure(figure, out, parameters | {"seeds": seeds}, settings.overwrite)
        else:
            seeds = list(dict.fromkeys(seeds))
            seeds = _best(model, seeds, settings, options) if settings.keep else seeds
            _write_pictures(
                model.stream(settings.prompt, seeds, **options), seeds, out, parameters, settings.overwrite, hands
            )


def _best(model: Model, seeds: list[int], settings: Sample, options: Mapping[str, Any]) -> list[int]:
    """The least suspect first. They are drawn again to be written, so any number can be tried."""
    scorer = Scorer(model, open_dataset(settings.data_path(settings.data), model.resolution), settings.score)
    tags = model.vocabulary.parse(settings.prompt)
    batches = model.generate(seeds, [tags] * len(seeds), {"batch": None, **options})
    scores = torch.cat([scorer(batch, [tags] * len(batch)) for batch in batches])
    return [seeds[i] for i in scores.argsort(stable=True)[: settings.keep].tolist()]


def _write_pictures(
    pictures: Iterable[Image.Image],
    seeds: list[int],
    out: Path,
    parameters: dict[str, Any],
    overwrite: bool,
    hands: HandCheck | None,
) -> None:
    files = {out / f"{seed:06d}.png": parameters | {"seed": seed} for seed in seeds}
    sheet = out / "grid.png"
    if not overwrite:
        for path, wanted in files.items():
            _check_free(path, wanted)
        _check_free(sheet, parameters)  # more seeds of the same settings may redraw it
    shown: dict[int, Image.Image] = {}
    written = 0
    for (path, own), picture in zip(files.items(), _with_progress(pictures, len(seeds)), strict=True):
        if hands and hands.finds_one(picture):
            if path.exists():
                log.warning(f"{path}, which was there before, is left as it is.")
            continue
        _save(path, picture, own)
        written += 1
        if len(shown) < _IN_GRID:
            shown[own["seed"]] = picture
    if not written:
        raise UserError("Every picture shows a hand. Give more seeds, or raise hand_threshold=.")
    _save(sheet, grid(list(shown.values())), parameters | {"seeds": list(shown)})
    dropped = f"; {len(seeds) - written:,} showed a hand" if hands else ""
    log.info(f"Wrote {written:,} picture{'s' * (written > 1)} and {sheet}{dropped}")


def _write_figure(figure: Figure, out: Path, parameters: dict[str, Any], overwrite: bool) -> None:
    """A video's settings are recorded in the sheet of its key pictures, which is written first."""
    sheet = out / "grid.png"
    video = out / f"loop.{figure.loop.suffix}" if figure.loop else None
    if not overwrite:
        _check_free(sheet, parameters)
        if video and video.exists() and not sheet.exists():
            raise UserError(f"{video} was made with unknown settings. Choose another out=, or add overwrite=true.")
    _save(sheet, figure.sheet, parameters)
    if figure.loop and video:
        save_animation(video, _with_progress(figure.loop.frames, figure.loop.length), figure.loop.fps)
    log.info(f"Wrote {sheet}{f' and {video}' if video else ''}")


def _with_progress(pictures: Iterable[Image.Image], count: int) -> Iterator[Image.Image]:
    return iter(tqdm(pictures, "Sampling", count, leave=False, disable=None))


def _save(path: Path, picture: Image.Image, parameters: Mapping[str, Any]) -> None:
    save_png(path, picture, json.dumps(parameters, ensure_ascii=False))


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
        found = dict(json.loads(png_parameters(path) or ""))
    except (TypeError, ValueError):
        origin = "was not made by this command"
    else:
        if not (changed := [name for name in wanted if found.get(name) != wanted[name]]):
            return
        origin = f"was made with {changed[0]}={found.get(changed[0])}"
    raise UserError(f"{path} {origin}. Choose another out=, or add overwrite=true.")
