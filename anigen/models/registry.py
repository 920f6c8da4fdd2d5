"""The tables of models and of the recipes that train them.

A stored file names its model or recipe, never a class, so these tables alone decide what code runs. Each entry's
settings can be imported without torch, which keeps --help quick.
"""

import pkgutil
from dataclasses import dataclass
from typing import Any

from anigen.runtime.errors import UserError
from anigen.runtime.settings import Settings


@dataclass(frozen=True)
class Entry:
    """Two classes, each given as itself or by its import path."""

    implementation: type | str
    settings: type[Settings] | str  # a model's sampling options, or a recipe's `model.*` settings

    def load(self) -> Any:
        return _resolved(self.implementation)

    def load_settings(self) -> type[Settings]:
        found: type[Settings] = _resolved(self.settings)
        return found


MODELS = {
    "diffusion": Entry("anigen.diffusion.model:DiffusionModel", "anigen.diffusion.config:Sampling"),
    "latent": Entry("anigen.diffusion.latent.model:LatentModel", "anigen.diffusion.latent.config:Sampling"),
    "stylegan": Entry("anigen.stylegan.model:StyleGanModel", "anigen.stylegan.config:Sampling"),
    "vqgan": Entry("anigen.video.vqgan.model:VqganModel", Settings),
    "video": Entry("anigen.video.transformer.model:VideoModel", "anigen.video.transformer.config:Sampling"),
}
# By the name that `model=` takes. Several may train one model.
RECIPES = {
    "diffusion": Entry("anigen.diffusion.recipe:DiffusionRecipe", "anigen.diffusion.config:Config"),
    "latent": Entry("anigen.diffusion.latent.recipe:LatentRecipe", "anigen.diffusion.latent.config:Config"),
    "stylegan": Entry("anigen.stylegan.recipe:StyleGanRecipe", "anigen.stylegan.config:Config"),
    "vqgan": Entry("anigen.video.vqgan.recipe:VqganRecipe", "anigen.video.vqgan.config:Config"),
    "video": Entry("anigen.video.transformer.recipe:VideoRecipe", "anigen.video.transformer.config:Config"),
}
# Each turns the contents of another tool's file into a model, or returns None.
IMPORTERS = "anigen.stylegan.importing:convert", "anigen.diffusion.importing:convert"


def model(family: str) -> Entry:
    if family not in MODELS:
        raise UserError(f"This anigen has no model family {family}, only {', '.join(MODELS)}. Upgrade anigen.")
    return MODELS[family]


def recipe(name: str) -> Entry:
    if name not in RECIPES:
        raise UserError(f"There is no model={name}. Choose from {', '.join(RECIPES)}.")
    return RECIPES[name]


def _resolved(target: type | str) -> Any:
    return pkgutil.resolve_name(target) if isinstance(target, str) else target
