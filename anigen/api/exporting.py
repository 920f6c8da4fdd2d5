"""Writing a model as other tools run it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from anigen.api import calling
from anigen.api.settings import Export
from anigen.models import options
from anigen.runtime.errors import UserError
from anigen.runtime.files import atomic, check_ours
from anigen.runtime.isolation import environment_kept, isolated
from anigen.runtime.settings import AnyPath, Setting, takes

if TYPE_CHECKING:
    from anigen.models.base import Model


def model_options() -> list[Setting]:
    """The sampling options that also decide an export."""
    return [each for each in options.merged(options.of_families()) if each.name in ("text_encoder", "autoencoder")]


@takes(Export)
@environment_kept()
def export(run: "AnyPath | Model", out: AnyPath | None = None, **settings: Any) -> Path:
    """Write a run's model, or a loaded one, as other tools run it. Gives the file or folder that it wrote.

    A model that takes free text also takes `text_encoder=`, and a latent one `autoencoder=`.
    """
    model, parsed, own = calling.begin(Export, run, {"out": out, **settings}, (each.name for each in model_options()))
    from anigen.models.capabilities import Exportable, require

    exportable = require(model, Exportable)
    if (kind := parsed.format or exportable.formats[0]) not in exportable.formats:
        raise UserError(f"A {model.family} model cannot be exported with format={kind}. Use {exportable.formats[0]}.")
    if not (weights := parsed.out or model.file):
        raise UserError("out= is required, since this model was loaded from no file that its export could go beside.")
    with isolated(model.device):
        files = exportable.portable(kind, own)
    if "" in files:
        target = _file(parsed.out or weights.with_suffix(f".{kind}"), kind)
    else:
        target = parsed.out or weights.with_name(f"{weights.stem}-{kind}")
    for name, contents in files.items():
        if not ((path := target / name).is_file() and path.read_bytes() == contents):
            check_ours(path, lambda path: path.is_file() and exportable.is_export(kind, target))
            if path.exists() and not parsed.overwrite:
                raise UserError(f"{target} holds another model. Choose another out=, or add overwrite=true.")
    for name, contents in files.items():
        with atomic(target / name) as file:
            file.write(contents)
    return target


def _file(out: Path, kind: str) -> Path:
    out = out / f"model.{kind}" if out.is_dir() or not out.suffix else out
    if out.suffix != f".{kind}":
        raise UserError(f"out={out} must be a folder, or end in .{kind}.")
    return out
