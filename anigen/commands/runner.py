"""Running a command: its help, its Hydra configuration, and its errors."""

import contextlib
import difflib
import importlib
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from anigen.errors import UserError
from anigen.files import cache_folder
from anigen.settings import flatten

_PACKAGE = Path(__file__).resolve().parent.parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # installed, or a checkout

# Taken as typed. Hydra's grammar would refuse or change commas, brackets, apostrophes, `null` and Japanese.
TEXT = {"prompt", "negative", "seeds", "columns", "checkpoint", "find", "name", "logger.project", "logger.entity"}
PATHS = {"source", "out", "run", "init", "tags", "data", "data.path", "extractor", "evaluate.extractor"}
_SWEPT = {"data.path", "init", "checkpoint"}  # under -m, a comma in these parts a sweep's values
_SWEEP_FLAGS = {"-m", "--multirun"}


def dispatch(program: str, commands: Mapping[str, str]) -> None:
    """Run the command that the first argument names. `commands` gives each one's module."""
    name = sys.argv[1] if sys.argv[1:] else "--help"
    if name in commands:
        return run(commands[name], sys.argv[2:])
    lines = [f"  {command:10}{_text(command).splitlines()[0].removeprefix('# ')}" for command in commands]
    usage = "\n".join([f"Usage: {program} COMMAND [name=value ...]", "", *lines, "", "Each command takes --help."])
    if name not in ("-h", "--help"):
        sys.exit(f"Error: there is no command {name}.\n\n{usage}")
    print(usage)


def run(module: str, arguments: Sequence[str] | None = None) -> None:
    """Call the module's `main` with conf/<its last name>.yaml. It is imported late, so that mistakes show at once."""
    name = module.rpartition(".")[2]
    arguments = sys.argv[1:] if arguments is None else arguments
    if {"-h", "--help"} & set(arguments):
        return print(_help(name, arguments))
    set_up_process()
    typed = sys.argv

    @hydra.main(str(CONF), name, version_base="1.3")
    def job(config: DictConfig) -> None:
        sys.argv = typed  # Lightning starts the other ranks with it
        with _reported(name):  # here too, or Hydra would add its own report
            importlib.import_module(module).main(OmegaConf.to_container(config, resolve=True))

    with _reported(name):
        sys.argv = [typed[0], *_for_hydra(arguments)]
        try:
            job()
        finally:
            sys.argv = typed


@contextlib.contextmanager
def _reported(command: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"Error: {_explain(command, error)}")


def sweep_job() -> str | None:
    """Under -m, a folder name for this job, from the values that it sweeps."""
    if not HydraConfig.initialized() or HydraConfig.get().mode != RunMode.MULTIRUN:
        return None
    return re.sub(r"[^\w.+-]+", "_", HydraConfig.get().job.override_dirname.replace("'", "").replace("=", "-")) or "job"


def command_line(name: str, **settings: object) -> str:
    """A command for the user to copy, in the form that they have been typing. Empty settings are left out."""
    launcher = Path(sys.argv[0]).with_name(f"{name}.py")
    words = (
        [sys.executable.removeprefix(f"{Path.cwd()}{os.sep}"), str(launcher)] if launcher.exists() else ["anigen", name]
    )
    if launcher.exists() and shutil.which("python") == sys.executable:
        words[0] = "python"
    quote = (lambda text: subprocess.list2cmdline([text])) if os.name == "nt" else shlex.quote
    return " ".join([*map(quote, words), *(f"{key}={quote(str(value))}" for key, value in settings.items() if value)])


def _for_hydra(arguments: Sequence[str]) -> list[str]:
    sweep = bool(_SWEEP_FLAGS & set(arguments))
    given = [_quoted(argument, sweep) for argument in arguments if argument not in _SWEEP_FLAGS]
    if not sweep:
        return given
    overrides = OverridesParser.create().parse_overrides([argument for argument in given if "=" in argument])
    fixed = ",".join(f"'{override.key_or_group}'" for override in overrides if not override.is_sweep_override())
    return ["--multirun", *given, f"hydra.job.config.override_dirname.exclude_keys=[{fixed}]"]


def _quoted(argument: str, sweep: bool) -> str:
    name, equals, value = argument.partition("=")
    if not equals and not argument.startswith(("-", "~")) and not {"-c", "--cfg"} & set(sys.argv):
        raise UserError(f'"{argument}" is not name=value. Put a value with spaces in quotes: prompt="blue hair".')
    if name not in TEXT | PATHS:
        return argument
    value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)  # not an interpolation
    parts = value.split(",") if sweep and name in _SWEPT else [value]
    return f"{name}={','.join(QuotedString(part, Quote.single).with_quotes() for part in parts)}"


def _explain(command: str, error: Exception) -> str:
    if unknown := re.search(r"Could not override '([^']+)'.\nTo append", str(error)):
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            known: Any = OmegaConf.to_container(hydra.compose(command))
        nearest = difflib.get_close_matches(unknown[1], [*flatten(known)], n=1, cutoff=0.3)
        return f"{unknown[1]} is not a setting. {f'Did you mean {nearest[0]}? ' if nearest else ''}See --help."
    return str(error).partition("Config search path")[0].strip()


def _text(name: str) -> str:
    return (CONF / f"{name}.yaml").read_text(encoding="utf-8")


def _help(name: str, arguments: Sequence[str]) -> str:
    """The configuration files are the help: the command's own, then its choice from each group."""
    head, defaults, body = re.split(r"\ndefaults:\n((?:  .*\n)+)", _text(name))
    sections = [re.sub(r"(?m)^# ?", "", head) + "\nSettings, given as name=value:\n" + body]
    sections += [_text(shared) for shared in re.findall(r"- (?!quiet|_self_)(\w+)\n", defaults)]
    chosen = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    for group, default in re.findall(r"- (\w+): (\w+)", defaults):
        options = sorted(path.stem for path in (CONF / group).glob("*.yaml"))
        sections.append(f"{group}={'|'.join(options)}\n")
        if (option := chosen.get(group, default)) in options:
            text = _text(f"{group}/{option}")
            sections.append(text if "@package" in text else re.sub(r"(?m)^(?=\w)", f"{group}.", text))
    return "\n".join(sections)


class _Console(logging.Handler):
    """Messages as plain lines; warnings on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        print(
            "Warning: " * warning + record.getMessage(),
            file=sys.stderr if warning else sys.stdout,
            flush=True,
        )


def set_up_process() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # lets errors through, to be reported here
    os.environ["ANIGEN_SWEEPS"] = str(cache_folder("sweeps"))  # for the notes that Hydra keeps under -m
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder("compiled")))  # the default is temporary
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a Windows pipe cannot encode every tag
            stream.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("anigen")
    logger.setLevel(logging.INFO)
    if not any(isinstance(handler, _Console) for handler in logger.handlers):
        logger.addHandler(_Console())
