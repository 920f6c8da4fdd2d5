"""Running one run from start to end: the lock, the checks, the overview, and then the fit."""

import contextlib
import logging
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pytorch_lightning as pl
import torch

from anigen.models import export, registry
from anigen.models.base import Example
from anigen.models.capabilities import Discriminates
from anigen.models.pictures import PictureModel
from anigen.models.provenance import shown_fd
from anigen.runtime import cache, console, devices
from anigen.runtime.errors import UserError
from anigen.runtime.files import locked, user_path
from anigen.runtime.isolation import isolated
from anigen.runtime.settings import counted, sides
from anigen.training import checkpoint, locations, starting
from anigen.training.fit import choose_mode, fit, is_first_rank
from anigen.training.judge import Judge, standing_verdict
from anigen.training.loop import TrainingLoop
from anigen.training.recipe import Recipe, Shardable
from anigen.training.run import Run
from anigen.training.settings import Pruning, Training

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    run: Run
    example: Example | None  # None after a dry run, and on every rank but the first


def run_training(settings: Training, given: Collection[str], callbacks: Sequence[pl.Callback] = ()) -> Outcome:
    """Start the run or continue it, in which case only the settings that are `given` change.

    `callbacks` run after the run's own.
    """
    assert settings.run
    run, first = Run(settings.run), is_first_rank(settings)
    if settings.data.path and run.folder.resolve().is_relative_to(user_path(settings.data.path).resolve()):
        raise UserError(f"The run {run.folder} would lie among its own pictures. Choose a run= outside data.path.")
    with contextlib.ExitStack() as stack:
        if not first:
            stack.enter_context(console.level(logging.getLogger("anigen"), logging.ERROR))
        elif not settings.dry_run:
            stack.enter_context(locked(run.folder))
        device = devices.pick_device(settings.trainer.accelerator)
        stack.enter_context(isolated(device))
        loop, identity = _prepared(settings, given, run, device, first)
        if settings.dry_run:
            with console.shown():
                log.info(_overview(loop, run, device))
            return Outcome(run, None)
        if loop.recipe.mode.compiled:
            cache.use_compiled()
        judge, model, clock = None, loop.recipe.model, loop.clock
        if first:
            judge = Judge(loop, run, device)
            run.write_config(identity["settings"])
            stack.enter_context(console.shown(run.folder / "train.log"))
        log.info(_overview(loop, run, device))
        if clock.finished and not clock.stopped:
            log.info("This run has spent its budget. A larger kimg= or minutes= extends it.")
        prompt = fit(loop, run, device, identity, judge, callbacks)
        log.info(
            f"Trained for {clock.kimg:g} kimg, in {clock.seconds / 60:.1f} minutes. The latest grid is "
            f"{run.preview(clock.images)}, laid out like {run.reals.name}."
        )
        if clock.stopped:
            log.info(f"The run ended early, because {clock.stopped}. Giving kimg= or minutes= extends it.")
        if first:
            _report_export(run, clock.kimg)
    return Outcome(run, model.example(prompt) if first else None)


def _report_export(run: Run, kimg: float) -> None:
    if run.export.exists() and "fd" in (chosen := export.describe(run.export).provenance).scores:
        earlier = " checkpoint=last picks the latest." * (chosen.kimg != kimg)
        log.info(f"The export is the snapshot at {chosen.kimg:g} kimg, with {shown_fd(chosen.scores)}.{earlier}")


def _prepared(
    asked: Training, given: Collection[str], run: Run, device: torch.device, first: bool
) -> tuple[TrainingLoop, checkpoint.Identity]:
    if saved := checkpoint.latest(run.checkpoint, tidy=first and not asked.dry_run):
        settings, dataset, model = starting.reopen(asked, given, run, saved)
    else:
        if first:
            starting.check_unused(asked, run)
        settings, dataset, model = starting.start(asked, device)
    _check_shares(settings, device)
    held_out = starting.hold_out(settings, dataset, saved)
    if settings.prune.rounds and not isinstance(model, Discriminates):
        raise UserError(f"prune=rounds ranks with a discriminator, and a {model.family} model has none.")
    if not settings.prune.rounds and asked.prune != Pruning():
        raise UserError("The settings of prune have no effect without prune=rounds.")
    pruned = len(dataset.excluded)  # in the dataset itself
    if saved and pruned != saved.get("pruned", 0):
        log.info(f"The dataset now has {pruned:,} pruned samples, and the run goes on without them.")
    recipe: Recipe = registry.recipe(settings.model["family"]).load()(
        model, settings, dataset, choose_mode(settings, device)
    )
    if settings.trainer.shard:
        if not isinstance(recipe, Shardable):
            raise UserError(f"A {model.family} model fits one device. trainer.shard=true is for model=video.")
        recipe.shards()  # or it says why not
    loop = TrainingLoop(recipe)
    loop.to(memory_format=torch.channels_last)
    if settings.previews:
        loop.previews()  # or it says why not
    if saved:
        loop.restore(saved["progress"])
        loop.clock.stopped = standing_verdict(run, settings, loop.clock.images)
    return loop, {
        "id": saved["id"] if saved else uuid.uuid4().hex[:12],
        "settings": locations.anchored(settings.model_dump(mode="json")),
        "vocabulary": model.vocabulary.counts,
        "dataset": dataset.contents,
        "pruned": pruned,
        "held_out": held_out,
    }


def _overview(loop: TrainingLoop, run: Run, device: torch.device) -> str:
    settings, dataset, model, ranks = loop.settings, loop.dataset, loop.recipe.model, loop.settings.trainer.ranks
    budgets = [f"{settings.kimg:g} kimg"] if settings.kimg else []
    budgets += [counted(settings.minutes, "minute")] if settings.minutes else []
    scored = isinstance(model, PictureModel) and (settings.evaluate.count or settings.evaluate.is_paced(device.type))
    return (
        f"Run     {run.folder}{f', continuing from {loop.clock.kimg:g} kimg' if loop.clock.images else ''}\n"
        f"Data    {counted(len(dataset.kept), 'picture')} at {sides(dataset.resolution)}, "
        f"{counted(len(model.tags), 'tag')}"
        f"{f'; {len(dataset.excluded):,} more are pruned' if dataset.excluded else ''}"
        f"{f'; {len(dataset.held_out):,} more are held out' if len(dataset.held_out) else ''}\n"
        f"Model   {settings.model['family']}, {model.parameter_count / 1e6:.1f}M parameters\n"
        f"Device  {f'{ranks} x ' * (ranks > 1)}{devices.describe(device)}: {loop.recipe.mode}\n"
        f"Budget  {' or '.join(budgets)}, in batches of {settings.batch}"
        f"{'; less if it stops improving or memorises' if scored and settings.early_stop else ''}"
    )


def _check_shares(settings: Training, device: torch.device) -> None:
    trainer = settings.trainer
    present = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device.type, trainer.devices)
    if trainer.devices > present:
        raise UserError(f"trainer.devices={trainer.devices}, but this machine has {present}.")
    if trainer.shard and trainer.ranks == 1:
        raise UserError(
            "trainer.shard=true splits a model among several devices. Raise trainer.devices, or leave it out."
        )
    if settings.batch and settings.batch % (trainer.ranks * trainer.accumulate):
        raise UserError(
            f"batch={settings.batch} does not split evenly among {trainer.ranks} devices and "
            f"trainer.accumulate={trainer.accumulate}. Make it a multiple of {trainer.ranks * trainer.accumulate}."
        )
