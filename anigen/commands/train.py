"""`anigen train`: one run, or under -m one job of a sweep."""

import logging

from anigen.api import training
from anigen.commands.cli import overrides, usage
from anigen.models import registry
from anigen.runtime.settings import Setting, Values, describe
from anigen.training.settings import Training

log = logging.getLogger(__name__)

SETTINGS = Training


def groups() -> dict[str, dict[str, list[Setting]]]:
    """Read each time, since a program may have registered a recipe."""
    recipes = registry.RECIPES.items()
    return {
        "model": {name: [Setting("family", name, "", str), *describe(each.load_settings())] for name, each in recipes}
    }


def main(values: Values) -> float | None:
    given = overrides.given_settings(values)
    if job := overrides.sweep_job():
        from anigen.commands.cli import sweeps

        return sweeps.run_job(values, given, training.run_folder(Training.parse(given)), job)
    train(given)
    return None


def train(values: Values) -> bool:
    """Whether this process has a model to report: a dry run has none, and nor has any rank but the first."""
    outcome = training.train_run(values)
    if example := outcome.example:
        line = usage.command_line(example.command, run=outcome.run.folder, **example.settings)
        log.info(f"To use the model:\n  {line}")
    return bool(example)
