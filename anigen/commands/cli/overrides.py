"""The command line as people type it, put into Hydra's grammar."""

import os
import re
from collections.abc import Sequence
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import OmegaConf

from anigen.commands.cli.sweep_jobs import safe_name
from anigen.models import registry
from anigen.runtime.errors import UserError
from anigen.runtime.files import user_path
from anigen.runtime.settings import PATH, PATH_OR_HUB, Values, flatten, marked, nested
from anigen.training.run import Run

# Taken as typed. Hydra's grammar would refuse or change commas, brackets, apostrophes, `null` and Japanese.
TEXT = {
    *("prompt", "negative", "columns", "rows", "checkpoint", "find", "name", "tag", "edit", "cluster"),
    *("logger.project", "logger.entity", "trigger", "previews"),
    *("add", "remove", "having", "classes"),
}
LISTS = {"seeds", "truncation", "mix", "layers", "strengths", "ratings", "require", "ban", "detector.classes"}
PATHS = {
    *("file", "source", "out", "run", "init", "tags", "data", "data.path", "metadata", "labels", "unsure"),
    *("extractor", "evaluate.extractor", "upscaler", "tagger", "hand_detector", "list", "ranking", "compact"),
    *("detector.weights", "detector.face", "detector.figure", "detector.hand", "detector.path"),
    *("first", "last", "keys", "data.mix", "autoencoder"),
    *("text_encoder", "image", "mask", "positives", "latent", "face_detector", "vgg"),
    *("like", "unlike"),
}
# Under -m, a comma in these parts a sweep's values.
_SWEPT = {"data.path", "init", "checkpoint", "model.vqgan", "model.pretrained"}
_SWEEP_FLAGS = {"-m", "--multirun"}


def for_hydra(command: str, arguments: Sequence[str]) -> list[str]:
    if command == "import" and not any(argument.startswith("file=") for argument in arguments):
        arguments = _with_file_named(arguments)
    if command == "detector":  # Hydra would take model= for training's group of that name
        arguments = [re.sub(r"^model=", "architecture=", argument) for argument in arguments]
    sweep = bool(_SWEEP_FLAGS & set(arguments))
    bare = [argument for argument in arguments if "=" not in argument and not argument.startswith(("-", "~"))]
    if bare and not {"-c", "--cfg"} & set(arguments):
        raise UserError(f'"{bare[0]}" is not name=value. Put a value with spaces in quotes: prompt="blue hair".')
    given = [_quoted(argument, sweep) for argument in arguments if argument not in _SWEEP_FLAGS]
    if not sweep:
        return [*_family_of_run(arguments) * (command == "train"), *given]
    overrides = OverridesParser.create().parse_overrides([argument for argument in given if "=" in argument])
    fixed = ",".join(f"'{override.key_or_group}'" for override in overrides if not override.is_sweep_override())
    return ["--multirun", *given, f'hydra.job.name="${{hydra_override_dirname:{{exclude_keys:[{fixed}]}}}}"']


def _family_of_run(arguments: Sequence[str]) -> list[str]:
    """A run that continues needs no model=, and Hydra needs one to know which `model.*` settings there are."""
    typed = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    if not typed.get("run") or {"model", "experiment"} & set(typed):
        return []
    run = Run(user_path(typed["run"]))
    saved = any(run.checkpoint.parent.glob("*.ckpt")) and run.recorded()
    return [f"model={saved['model']['family']}"] if saved else []


def given_settings(values: Values, arguments: list[str] | None = None) -> Values:
    """The training settings that were typed, or whose group was, or that a file such as an experiment changed.

    `arguments` are by default those of the running job.
    """
    parsed = OverridesParser.create().parse_overrides(
        HydraConfig.get().overrides.task if arguments is None else arguments
    )
    typed = {each.key_or_group for each in parsed}
    plain: Any = OmegaConf.to_container(hydra.compose("train", [f"model={values['model']['family']}"]))
    defaults = flatten(plain)
    typed = {"model.family" if name in ("model", "experiment") else name for name in typed}
    return nested(
        {
            name: value
            for name, value in flatten(values).items()
            if value != defaults.get(name) or {name, name.partition(".")[0]} & typed
        }
    )


def _with_file_named(arguments: Sequence[str]) -> list[str]:
    """The first argument that is no setting is the file, whose name may hold an equals sign."""
    files = [each for each in arguments if not each.startswith("-") and ("=" not in each or os.path.isfile(each))]  # noqa: PTH113
    return [f"file={argument}" if argument in files[:1] else argument for argument in arguments]


def _is_model_path(name: str) -> bool:
    """Each recipe's config marks its own."""
    configs = (recipe.load_settings() for recipe in registry.RECIPES.values())
    paths = (f"model.{field}" for config in configs for mark in (PATH, PATH_OR_HUB) for field in marked(config, mark))
    return name.startswith("model.") and name in paths


def _quoted(argument: str, sweep: bool) -> str:
    name, _, value = argument.partition("=")
    if name not in TEXT | LISTS | PATHS and not _is_model_path(name):
        return argument
    value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)  # not an interpolation
    parts = value.split(",") if sweep and name in _SWEPT else [value]
    return f"{name}={','.join(QuotedString(part, Quote.single).with_quotes() for part in parts)}"


def sweep_job() -> str | None:
    """Under -m, a folder name for this job, from the values that it sweeps."""
    if not HydraConfig.initialized() or HydraConfig.get().mode != RunMode.MULTIRUN:
        return None
    return safe_name(HydraConfig.get().job.name) or "job"
