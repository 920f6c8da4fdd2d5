"""`anigen sample`: pictures and their grid."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from pydantic import PositiveInt

from anigen.commands import outputs, shots
from anigen.commands.hands import HandCheck
from anigen.commands.loading import ModelCommand
from anigen.data.animations import save_animation
from anigen.data.grids import grid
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
    if shots.NAMING & set(options):
        with hardware.device_errors("Use fewer frames=, or device=cpu."):
            return shots.write_shot(model, options, settings.out, settings.overwrite)
    if not model.seeded:
        raise UserError(f"A {model.family} model draws nothing from seeds. {model.summary}")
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
    out = settings.out or outputs.new_folder()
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
            outputs.check_free(path, wanted)
        outputs.check_free(sheet, parameters)  # more seeds of the same settings may redraw it
    shown: dict[int, Image.Image] = {}
    written = 0
    for (path, own), picture in zip(files.items(), outputs.with_progress(pictures, len(seeds)), strict=True):
        if hands and hands.finds_one(picture):
            if path.exists():
                log.warning(f"{path}, which was there before, is left as it is.")
            continue
        outputs.save(path, picture, own)
        written += 1
        if len(shown) < _IN_GRID:
            shown[own["seed"]] = picture
    if not written:
        raise UserError("Every picture shows a hand. Give more seeds, or raise hand_threshold=.")
    outputs.save(sheet, grid(list(shown.values())), parameters | {"seeds": list(shown)})
    dropped = f"; {len(seeds) - written:,} showed a hand" if hands else ""
    log.info(f"Wrote {written:,} picture{'s' * (written > 1)} and {sheet}{dropped}")


def _write_figure(figure: Figure, out: Path, parameters: dict[str, Any], overwrite: bool) -> None:
    """A video's settings are recorded in the sheet of its key pictures, which is written first."""
    sheet = out / "grid.png"
    video = out / f"loop.{figure.loop.suffix}" if figure.loop else None
    if not overwrite:
        outputs.check_free(sheet, parameters, *filter(None, [video]))
    outputs.save(sheet, figure.sheet, parameters)
    if figure.loop and video:
        save_animation(video, outputs.with_progress(figure.loop.frames, figure.loop.length), figure.loop.fps)
    log.info(f"Wrote {sheet}{f' and {video}' if video else ''}")
