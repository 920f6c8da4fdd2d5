"""Settling a new run's config, from the presets, what the user gave, and the model in init=."""

import torch

from anigen.pretrained.backbone import Backbone
from anigen.runtime.errors import UserError
from anigen.runtime.settings import Values, sides
from anigen.stylegan import presets, viewing
from anigen.stylegan.config import Config
from anigen.stylegan.model import NO_DISCRIMINATOR, StyleGanModel
from anigen.training.plan import Plan, Request

_INHERITED = "z_dim", "w_dim", "mapping_layers", "d_mapping_layers", "clamp", "normalise_latents", "stddev_features"
# Those of each discriminator, after the setting that turns it on.
_OWN_SETTINGS = {
    "pixel": ("d_widths", "d_lr", "r1_gamma", "r1_interval", "ada_target", "ada_kimg", "ada_limit", "freeze_d"),
    "projected": ("backbone", "backbone_side", "head_width", "head_lr"),
}
_FIRST_CONTRAST = 0.2  # brings a new generator's pictures within [-1, 1]


def plan(request: Request) -> Plan:
    dataset, init = request.dataset, request.init
    assert init is None or isinstance(init, StyleGanModel)
    added = _added_levels(init, dataset.resolution) if init else 0
    if request.given.get("preset") == "published":
        recipe = presets.published(dataset.resolution, request.batch, bool(init))
    else:
        recipe = presets.tuned(request.size, dataset.resolution, len(dataset))
    usual = recipe.model
    given = _inheriting(request, init, usual["widths"][::-1][:added][::-1]) if init else request.given
    if given.get("projected"):
        usual = usual | presets.projected(request.size, dataset.resolution)
    config = Config.parse(usual | {"d_widths": given.get("widths", usual["widths"])} | given, "model.")
    _check(config, request, added)
    config = _with_discriminators(presets.with_rates(config, given.keys()), init)
    initialise = _lower_contrast if config.projected else Plan.initialise
    return Plan(config, recipe.batch, recipe.kimg, config.max_tags * config.conditional, initialise)


def _added_levels(init: StyleGanModel, resolution: tuple[int, int]) -> int:
    width, height = init.resolution
    added = max(0, (resolution[0] // width).bit_length() - 1)
    if resolution != (width << added, height << added):
        raise UserError(
            f"resolution={sides(resolution)} does not fit init=, which draws at {sides(init.resolution)}. Leave it "
            f"out, or double both sides, as in {2 * width}x{2 * height} or {4 * width}x{4 * height}."
        )
    return added


def _inheriting(request: Request, init: StyleGanModel, finer: list[int]) -> Values:
    """What was given, and what follows from `init`. `finer` holds the usual widths of the levels that are added."""
    parent = init.config
    names = [*_INHERITED, *["conditional"] * parent.conditional, *["head_width"] * bool(init.projected)]
    given = request.inheriting(names)
    if init.projected:
        given = {"pixel": int(bool(init.discriminator)), "projected": 1, "backbone": parent.backbone} | given
    elif not init.discriminator and not given.get("projected"):
        raise UserError(
            f"init= has no discriminator, which training needs too: {NO_DISCRIMINATOR}. "
            "Start from another model, or train a new one with model.projected=1."
        )
    for name, known in (("widths", parent.widths), ("d_widths", parent.d_widths)):
        if not known:
            continue
        widths = given.setdefault(name, [*known, *(min(width, known[-1]) for width in finer)])
        if not isinstance(widths, list) or widths[: len(known)] != known or len(widths) != len(known) + len(finer):
            more = f" and needs {len(finer)} more" if finer else ""
            raise UserError(f"model.{name}={widths} does not fit init=, which has {known}{more}.")
        finer = widths[len(known) :]
    joining = [len(parent.widths) - 1] if finer and init.discriminator else []
    return given | {"coarse_rgb": [*parent.coarse_rgb, *joining]}


def _check(config: Config, request: Request, added: int) -> None:
    if not config.pixel and not config.projected:
        raise UserError("model.pixel=0 leaves no discriminator. Add model.projected=1.")
    for switch, names in _OWN_SETTINGS.items():
        if not getattr(config, switch) and (idle := [name for name in names if request.given.get(name)]):
            raise UserError(f"model.{idle[0]} has no effect with model.{switch}=0. Leave it out.")
    if config.conditional and not request.dataset.index.tag_counts():
        raise UserError(f"The model is conditional, but the pictures of {request.dataset.name} have no tags.")
    if config.freeze_d and (added or not request.init or not request.init.discriminator):
        remedy = "The first layers are new here, so leave it out" if request.init else "Name a trained model in init="
        raise UserError(f"model.freeze_d={config.freeze_d} would fix random weights. {remedy}.")
    if config.freeze_d > (layers := 3 * len(config.widths) - 2):
        raise UserError(f"model.freeze_d={config.freeze_d}, but this discriminator has {layers} such layers.")


def _with_discriminators(config: Config, init: StyleGanModel | None) -> Config:
    """A discriminator whose loss has no weight is not built."""
    changes: Values = {} if config.pixel else {"d_widths": None, "coarse_rgb": [], "r1_gamma": 0, "ada_limit": 0}
    if config.projected:
        backbone = Backbone(config.backbone, viewing.SETTING)
        if init and init.projected:
            viewing.check_same(backbone, config.backbone, init.config)
        changes |= {"backbone_widths": backbone.widths, "backbone_checksum": backbone.checksum}
    return config.model_copy(update=changes)


@torch.no_grad()
def _lower_contrast(model: StyleGanModel, _: torch.device) -> None:
    """Pixels beyond that range get no gradient from the projected discriminator."""
    for layer in model.generator.to_rgb:
        layer.get_parameter("weight").mul_(_FIRST_CONTRAST)
