"""Learning a named latent direction of a StyleGAN."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from anigen.api import calling, loading
from anigen.api.settings import FindDirection
from anigen.data.imaging.grids import is_our_png, save_png
from anigen.runtime.errors import UserError
from anigen.runtime.files import check_ours, locked
from anigen.runtime.isolation import environment_kept, isolated
from anigen.runtime.settings import AnyPath, takes

if TYPE_CHECKING:
    from torch import Tensor

    from anigen.models.base import Model
    from anigen.stylegan.editing.search import Examples

log = logging.getLogger(__name__)

STRENGTHS = -1, 0, 0.5, 1, 1.5  # of the columns of a direction's sheet
_FEW = 100  # positives
_WEAK = 0.5  # a `success` below this is warned of
_RECORDED = {"tag", "method", "component", "prompt", "steps", "batch", "identity", "seed"}


@dataclass(frozen=True, eq=False)
class Direction:
    """`edit=` takes this, or its name."""

    name: str
    path: Path
    layers: list[int]  # that it moves
    styles: "Tensor" = field(repr=False)  # (layers of the model, w_dim)
    sheet: Image.Image = field(repr=False)  # eight seeds, each at all of STRENGTHS
    success: float | None = None  # the share of pictures that have the attribute at strength 1, by its own gauge

    def __fspath__(self) -> str:
        return str(self.path)


@takes(FindDirection)
@environment_kept()
def find_direction(run: "AnyPath | Model", name: str, **settings: Any) -> Direction:
    """Learn a direction of a StyleGAN, and keep it in the model's run, where `edit=` finds it by name.

    Give one of `tag`, `positives` and `component`.
    """
    loaded, parsed, _ = calling.begin(FindDirection, run, {"name": name, **settings})
    from anigen.models.capabilities import require
    from anigen.runtime import devices
    from anigen.stylegan import stored
    from anigen.stylegan.editing import calibration, search
    from anigen.stylegan.figures import chosen_layers
    from anigen.stylegan.model import StyleGanModel

    model = require(loaded, StyleGanModel)
    layers = list(chosen_layers(parsed.layers, model.generator.styles) or range(model.generator.styles))
    examples, tags = _examples(parsed, model), model.parse(parsed.prompt)
    made = parsed.model_dump(mode="json", include=_RECORDED)
    made["positives"] = examples.dataset.contents if examples else None
    description = stored.described(model, "direction", layers, made, adapted=bool(examples) and parsed.calibrate)
    path = stored.folder_of(model) / f"{parsed.name}{stored.SUFFIX}"
    with (
        isolated(model.device, parsed.seed),
        locked(path.parent),
        devices.fast_paths(model.device),
        devices.device_errors("Lower batch=, or use device=cpu."),
    ):
        stored.check_free(path, description, parsed.overwrite, "name")
        check_ours(path.with_suffix(".png"), lambda sheet: is_our_png(sheet) or path.exists(), "name")
        if examples:
            training = parsed.model_dump(include={"steps", "batch", "identity", "calibrate"})
            found = search.from_examples(model, parsed.method, examples, layers, tags, **training)
        else:
            found = calibration.Found(search.component(model, parsed.method, parsed.component or 0, layers, tags))
        styles, success = found.direction.detach().expand(model.generator.styles, -1), found.success
        stored.save(path, styles, description, found.adaptation)
        figure = model.figure(parsed.prompt, range(8), edit=parsed.name, strengths=STRENGTHS)
        assert figure
        save_png(path.with_suffix(".png"), figure.sheet)
    if success is not None and success < _WEAK:
        log.warning(
            f"At strength 1, only {success:.0%} of pictures have the attribute. The GAN may be unable to draw it; or "
            "try more steps=, more layers=, or a lower identity=."
        )
    return Direction(parsed.name, path, layers, styles, figure.sheet, success)


def _examples(settings: FindDirection, model: "Model") -> "Examples | None":
    from anigen.data.loading.opening import open_dataset
    from anigen.data.metadata.tags import Vocabulary
    from anigen.stylegan.editing.search import Examples

    unsupervised = settings.component is not None
    if unsupervised and settings.method not in ("ganspace", "sefa"):
        raise UserError("component= picks one of method=ganspace's or sefa's.")
    if unsupervised + bool(settings.positives) + bool(settings.tag) != 1:
        raise UserError("Give one of positives= (a folder), tag= (of the run's dataset, or data=), or component=.")
    if unsupervised:
        return None
    dataset = open_dataset(settings.positives or loading.dataset_path(model, settings.data), model.resolution)
    if settings.tag and not dataset.index.tag_names:
        raise UserError(
            f"The pictures of {dataset.name} have no tags. Name a folder of examples with positives=, or add tags with "
            "`python -m data_prep tag`."
        )
    wanted = set(Vocabulary(dataset.index.tag_counts()).parse(settings.tag or ""))
    samples = [i for i in dataset.kept.tolist() if wanted <= set(dataset.index.tags(i))]
    if not samples:
        raise UserError(f"No picture of {dataset.name} has all of tag={settings.tag}.")
    if len(samples) < _FEW:
        log.warning(f"With only {len(samples)} positives, the direction will also take on their other traits.")
    return Examples(dataset, samples)
