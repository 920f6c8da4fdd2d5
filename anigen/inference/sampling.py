"""From `sample`'s settings to the job that they ask for."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from PIL import Image

from anigen.data.imaging.tensors import to_pictures
from anigen.data.loading.opening import open_dataset
from anigen.inference import comparison, shots
from anigen.inference.finding import Finder
from anigen.inference.jobs import FigureJob, PicturesJob
from anigen.inference.outputs import Job
from anigen.inference.repainting import mask_of
from anigen.inference.settings import SampleSettings
from anigen.metrics.ranking import Scorer
from anigen.models.base import Model
from anigen.models.capabilities import DrawsFigures, Repaints, require
from anigen.models.pictures import Inputs, PictureModel, as_picture
from anigen.models.seeds import Seeds
from anigen.pretrained.upscaler import Upscaler
from anigen.pretrained.weights import WeightsFile
from anigen.runtime.errors import UserError

_NOT_FOR_SHOTS = "prompt", "rows", "columns", "upscaler", "image", "mask", "region", "drop_hands", "keep"


@dataclass(frozen=True)
class Origin:
    """What some settings need of the model's run."""

    snapshots: comparison.Snapshots
    dataset: Callable[[], str]  # the path of the real pictures


def prepare(model: Model, settings: SampleSettings, options: Mapping[str, object], origin: Origin) -> Job:
    """`options` are the model's own, or a shot's."""
    if not shots.NAMING & set(options):
        return _from_seeds(require(model, PictureModel), settings, options, origin)
    if unused := [name for name in _NOT_FOR_SHOTS if getattr(settings, name)]:
        raise UserError(f"{unused[0]}= has no effect on the frames between key frames. Leave it out.")
    return shots.ShotJob(model, options)


def _from_seeds(model: PictureModel, settings: SampleSettings, options: Mapping[str, object], origin: Origin) -> Job:
    prompt = settings.prompt
    # The default seeds are for a single prompt. A list of prompts, or of latents, sets the number of pictures itself.
    seeded = "seeds" in settings.model_fields_set or (isinstance(prompt, str) and not model.count_latents(options))
    seeds: Seeds | None = settings.seeds if seeded else None
    inputs = model.inputs(prompt, seeds, options)
    prompts = ", ".join(inputs.tags[0]) if isinstance(prompt, str) else [", ".join(tags) for tags in inputs.tags]
    parameters = {"prompt": prompts, **model.recorded(options)}
    upscaler = None
    if settings.upscaler:
        upscaler = Upscaler(WeightsFile(settings.upscaler, "upscaler"), str(model.device))
        parameters["upscaler"] = upscaler.weights.identity()
    finish = upscaler or (lambda picture: picture)
    dropping = settings.drop_hands or (settings.hand_detector and not settings.region)
    if (settings.mask or settings.region) and not settings.image:
        raise UserError("mask= and region= repaint part of a picture. Name it with image=.")
    picture, mask = as_picture(settings.image, "image") if settings.image else None, None
    if picture:
        mask = mask_of(picture, settings.mask, _finder(settings.region, model, settings) if settings.region else None)
        parameters["image"] = hashlib.sha256(picture.tobytes() + (mask.tobytes() if mask else b"")).hexdigest()[:16]

    def draw(model: PictureModel, inputs: Inputs, options: Mapping[str, object]) -> Iterator[Image.Image]:
        if not picture:
            return (finish(each) for batch in model.generate(*inputs, options) for each in to_pictures(batch))
        texts = [", ".join(tags) for tags in inputs.tags]
        return map(finish, require(model, Repaints).repaint(picture, mask, texts, inputs.seeds, **options))

    figure = None
    if settings.rows or settings.columns:
        if not isinstance(prompt, str):
            raise UserError('With rows= or columns=, prompt= is one text. Compare several as rows="prompt:a|b".')
        axes, fixed = (settings.rows, settings.columns), {"prompt": prompt, **options}
        figure, varied = comparison.compare(model, origin.snapshots, axes, fixed, inputs.seeds, draw)
        parameters |= varied
    elif isinstance(model, DrawsFigures) and not picture:
        figure = model.figure(prompt, inputs.seeds if seeded else None, **options)
        if figure and upscaler:
            raise UserError("upscaler= takes single pictures, and rows= and columns=, but not this figure.")
    if figure:
        if dropping or settings.keep:
            raise UserError("drop_hands= and keep= make single pictures, and leave no holes in a figure.")
        return FigureJob(figure, parameters | {"seeds": inputs.seeds})

    inputs = _distinct(inputs)
    if settings.keep:
        inputs = _best(model, inputs, settings, options, origin.dataset())
    return PicturesJob(
        draw(model, inputs, options), inputs, parameters, _finder("hand", model, settings) if dropping else None
    )


def _finder(kind: Literal["hand", "face"], model: Model, settings: SampleSettings) -> Finder:
    if kind == "hand":
        return Finder(kind, settings.hand_detector, "hand_detector", str(model.device), settings.hand_threshold)
    return Finder(kind, settings.face_detector, "face_detector", str(model.device))


def _distinct(inputs: Inputs) -> Inputs:
    """Without repeats of the same seed and prompt."""
    if len(set(inputs.seeds)) == len(inputs.seeds):
        return inputs
    pairs = dict.fromkeys(zip(inputs.seeds, map(tuple, inputs.tags), strict=True))
    return Inputs([seed for seed, _ in pairs], [list(tags) for _, tags in pairs])


def _best(
    model: PictureModel, inputs: Inputs, settings: SampleSettings, options: Mapping[str, object], dataset: str
) -> Inputs:
    """The least suspect first. Only their scores are held, and the best are drawn again, so any number can be tried."""
    scorer, tags = Scorer(model, open_dataset(dataset, model.resolution), settings.score), iter(inputs.tags)
    batches = model.generate(*inputs, {**model.many_at_once(), **options})
    scores = torch.cat([scorer(batch, list(itertools.islice(tags, len(batch)))) for batch in batches])
    best = scores.argsort(stable=True)[: settings.keep].tolist()
    return Inputs([inputs.seeds[i] for i in best], [inputs.tags[i] for i in best])
