"""Settling a run's settings, dataset and model: for a new run, or for one that continues."""

import logging
from collections.abc import Collection, Mapping

import torch

from anigen.data.loading import holding_out
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.opening import BUILT_IN
from anigen.data.metadata.tags import Vocabulary, split
from anigen.models import export, registry
from anigen.models.base import Model
from anigen.models.pictures import PictureModel
from anigen.runtime.errors import UserError
from anigen.runtime.settings import Values, sides
from anigen.training import locations
from anigen.training.checkpoint import Checkpoint
from anigen.training.plan import Request
from anigen.training.recipe import Recipe
from anigen.training.run import Run
from anigen.training.run_data import open_training_data
from anigen.training.settings import DEFAULT_RECIPE, Training

log = logging.getLogger(__name__)

_DEMO_MINUTES = 3
_DEMO_RESOLUTION_ON_CPU = (32, 32)


def start(settings: Training, device: torch.device) -> tuple[Training, Dataset, Model]:
    """Choose what the user left open, and build the model."""
    if settings.checkpoint and not settings.init:
        raise UserError("checkpoint= picks a snapshot of the run that init= names. Give both, with a new run=.")
    init = export.load(Run(settings.init).weights(settings.checkpoint)) if settings.init else None
    given = {name: value for name, value in settings.model.items() if value is not None}
    name = given.pop("family", init.family if init else DEFAULT_RECIPE)
    recipe: type[Recipe] = registry.recipe(name).load()
    if init and init.family != recipe.model_class.family:
        raise UserError(f"init={settings.init} is a {init.family} model. Use model={init.family}.")
    size = init.provenance.size if init else settings.size or ("tiny" if device.type == "cpu" else "base")
    if settings.size not in (None, size):
        raise UserError(f"size={settings.size} does not fit init={settings.init}, which is {size}. Leave it out.")
    path = settings.data.path or recipe.demo
    resolution = settings.resolution or (init.resolution if init else recipe.required_resolution(given))
    if path in BUILT_IN and device.type == "cpu":
        resolution = resolution or _DEMO_RESOLUTION_ON_CPU

    def fitting(own: tuple[int, int]) -> tuple[int, int]:
        if (fitted := recipe.default_resolution(own, size)) != own:
            log.info(f"size={size} trains these {sides(own)} pictures at {sides(fitted)}. resolution= changes that.")
        return fitted

    dataset = open_training_data(path, settings.model_dump(), resolution, fitting)
    plan = recipe.plan(Request(given, size, settings.batch, dataset, init))
    chosen: Values = {
        "size": size,
        "resolution": dataset.resolution,
        "random_crop": bool(settings.random_crop),
        "batch": settings.batch or plan.batch,
        "model": {"family": name, **plan.config.model_dump(mode="json")},
        "data": settings.data.model_copy(update={"path": path}),
        "early_stop": not any(settings.budget) if settings.early_stop is None else settings.early_stop,
    }
    if not settings.kimg and not settings.minutes:
        chosen |= {"minutes": _DEMO_MINUTES} if path in BUILT_IN else {"kimg": plan.kimg}

    counts = dataset.index.tag_counts()
    vocabulary = (init.vocabulary if init else Vocabulary({})).extended(counts, plan.max_tags)
    _report_unknown(counts, vocabulary, "rarer than the model.max_tags commonest")
    torch.default_generator.manual_seed(settings.seed)
    model = recipe.model_class(plan.config, dataset.resolution, vocabulary)
    _check_trigger(settings, model)
    chosen["evaluate"] = settings.evaluate.model_copy(update={"held_out": _held_out(settings, dataset, model, device)})
    if init:
        model.initialise_from(init)
    else:
        plan.initialise(model, device)
    return settings.model_copy(update=chosen), dataset, model


def _check_trigger(settings: Training, model: Model) -> None:
    if settings.trigger and not (isinstance(model, PictureModel) and all(map(model.knows, split(settings.trigger)))):
        could = not getattr(model.config, "conditional", True)
        raise UserError(
            f'trigger="{settings.trigger}" tags the pictures, and this {model.family} model would not take that tag. '
            f"Leave it out{', or set model.conditional=true' * could}."
        )


def _held_out(settings: Training, dataset: Dataset, model: Model, device: torch.device) -> int:
    evaluate, draws = settings.evaluate, isinstance(model, PictureModel)
    if evaluate.held_out and not draws:
        raise UserError(f"evaluate.held_out= is for models that draw from seeds. A {model.family} run scores itself.")
    if evaluate.held_out is not None:
        return evaluate.held_out
    return holding_out.usual_count(dataset) if draws and evaluate.is_paced(device.type) else 0


def hold_out(settings: Training, dataset: Dataset, saved: Checkpoint | None) -> dict[str, int]:
    """The keys of the pictures that the run never trains on. They are chosen once, so new pictures all train."""
    keys = saved.get("held_out", {}) if saved else holding_out.choose(dataset, settings.evaluate.held_out or 0)
    found = dataset.find(keys)
    dataset.withheld = frozenset(found.values())
    if found and not len(dataset.kept):
        raise UserError(f"Every picture that is left in {dataset.name} is held out. Use init= and another run=.")
    return keys | found


def check_unused(settings: Training, run: Run) -> None:
    run.check_unused()
    # With only run=, a start that saved nothing would turn into the demo.
    if not settings.data.path and (before := run.recorded()) and before["data"]["path"] not in BUILT_IN:
        raise UserError(f"{run.folder} stopped before it first saved. Repeat the whole command that started it.")


def reopen(asked: Training, given: Collection[str], run: Run, saved: Checkpoint) -> tuple[Training, Dataset, Model]:
    """The dataset may have moved or grown, but a run does not switch to another."""
    stored = locations.relocated(saved["settings"], run.folder)
    settings = asked.continuing(stored, given)
    path, found, before = settings.data.path, stored["data"]["path"], saved["settings"]["data"]["path"]
    assert path
    dataset = open_training_data(path, settings.model_dump(), settings.resolution)
    vocabulary = Vocabulary(saved["vocabulary"])
    if dataset.contents != saved["dataset"]:
        tune = f"To fine-tune it on other pictures, use init={run.folder} and another run=."
        if not locations.same_place(path, found):
            raise UserError(f"{run.folder} cannot continue with data.path={path} (the run has {found}). {tune}")
        if not asked.data.path and not locations.same_place(found, before):
            raise UserError(
                f"{run.folder} has moved, and {found} does not hold the pictures that it trained on. "
                f"Name its dataset with data.path=. {tune}"
            )
        log.warning(f"The dataset has changed since the run saved. Continuing on its {len(dataset):,} pictures.")
        _report_unknown(dataset.index.tag_counts(), vocabulary, "not in the run's vocabulary; init= would add them")
    values = dict(settings.model)
    recipe: type[Recipe] = registry.recipe(values.pop("family")).load()
    config = recipe.config_class.parse(values, "model.")
    return settings, dataset, recipe.model_class(config, dataset.resolution, vocabulary)


def _report_unknown(counts: Mapping[str, int], vocabulary: Vocabulary, why: str) -> None:
    if vocabulary and (unknown := [tag for tag in counts if tag not in vocabulary.ids]):
        log.warning(f'Ignoring {len(unknown):,} tags, such as "{unknown[0]}": {why}.')
