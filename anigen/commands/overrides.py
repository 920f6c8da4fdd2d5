"""The command line as people type it, put into Hydra's grammar."""

import os
import re
from collections.abc import Sequence

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode

from anigen.errors import UserError

# Taken as typed. Hydra's grammar would refuse or change commas, brackets, apostrophes, `null` and Japanese.
TEXT = {
    *("prompt", "negative", "columns", "rows", "checkpoint", "find", "name", "tag", "edit", "cluster"),
    *("logger.project", "logger.entity"),
}
LISTS = {"seeds", "truncation", "mix", "layers", "strengths", "ratings", "require", "ban", "detector.classes"}
PATHS = {
    *("file", "source", "out", "run", "init", "tags", "data", "data.path", "metadata", "labels", "unsure"),
    *("extractor", "evaluate.extractor", "upscaler", "tagger", "hand_detector", "list", "ranking", "compact"),
    *("detector.weights", "detector.face", "detector.figure", "detector.hand", "detector.path"),
    *("first", "last", "keys", "model.vgg", "model.vqgan", "model.pretrained", "data.mix"),
    *("model.text", "text_encoder", "image", "mask", "positives", "latent", "face_detector", "vgg"),
}
# Under -m, a comma in these parts a sweep's values.
_SWEPT = {"data.path", "init", "checkpoint", "model.vqgan", "model.pretrained"}
_SWEEP_FLAGS = {"-m", "--multirun"}


def for_hydra(command: str, arguments: Sequence[str]) -> list[str]:
    if command == "import" and not any(argument.startswith("file=") for argument in arguments):
        arguments = _with_file_named(arguments)
    sweep = bool(_SWEEP_FLAGS & set(arguments))
    bare = [argument for argument in arguments if "=" not in argument and not argument.startswith(("-", "~"))]
    if bare and not {"-c", "--cfg"} & set(arguments):
        raise UserError(f'"{bare[0]}" is not name=value. Put a value with spaces in quotes: prompt="blue hair".')
    given = [_quoted(argument, sweep) for argument in arguments if argument not in _SWEEP_FLAGS]
    if not sweep:
        return given
    overrides = OverridesParser.create().parse_overrides([argument for argument in given if "=" in argument])
    fixed = ",".join(f"'{override.key_or_group}'" for override in overrides if not override.is_sweep_override())
    return ["--multirun", *given, f"hydra.job.config.override_dirname.exclude_keys=[{fixed}]"]


def _with_file_named(arguments: Sequence[str]) -> list[str]:
    """The first argument that is no setting is the file, whose name may hold an equals sign."""
    files = [each for each in arguments if not each.startswith("-") and ("=" not in each or os.path.isfile(each))]  # noqa: PTH113
    return [f"file={argument}" if argument in files[:1] else argument for argument in arguments]


def _quoted(argument: str, sweep: bool) -> str:
    name, _, value = argument.partition("=")
    if name not in TEXT | LISTS | PATHS:
        return argument
    value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)  # not an interpolation
    parts = value.split(",") if sweep and name in _SWEPT else [value]
    return f"{name}={','.join(QuotedString(part, Quote.single).with_quotes() for part in parts)}"


def sweep_job() -> str | None:
    """Under -m, a folder name for this job, from the values that it sweeps."""
    if not HydraConfig.initialized() or HydraConfig.get().mode != RunMode.MULTIRUN:
        return None
    return re.sub(r"[^\w.+-]+", "_", HydraConfig.get().job.override_dirname.replace("'", "").replace("=", "-")) or "job"
