"""Training a latent diffusion model."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from anigen.diffusion import augment
from anigen.diffusion.codec import coverage
from anigen.diffusion.latent import config
from anigen.diffusion.latent.batches import LatentBatches
from anigen.diffusion.latent.codec import LatentCodec
from anigen.diffusion.latent.model import LatentModel
from anigen.diffusion.recipe import DiffusionRecipe
from anigen.models.base import Model
from anigen.models.provenance import Size
from anigen.pretrained.autoencoder import shared_autoencoder
from anigen.runtime.errors import UserError
from anigen.runtime.settings import sides
from anigen.training.batches import BatchSource
from anigen.training.plan import Plan, Request
from anigen.training.previews import Layout, Previews, SeededPreviews
from anigen.training.settings import Defaults
from anigen.training.step.fast_step import Batch

log = logging.getLogger(__name__)

_USUAL_FACTOR = 8
_LEAST_SIDE = 128  # px, at that factor
_PREVIEWS_ON_CPU = 4  # each takes seconds to decode


class LatentRecipe(DiffusionRecipe):
    model_class = LatentModel
    config_class = config.Config
    model: LatentModel
    config: config.Config
    largest: ClassVar[Mapping[Size, int]] = {"tiny": 128, "small": 256, "base": 512}

    @classmethod
    def default_resolution(cls, own: tuple[int, int], size: Size) -> tuple[int, int]:
        width, height = super().default_resolution(own, size)
        return _multiple(width, _USUAL_FACTOR), _multiple(height, _USUAL_FACTOR)

    @classmethod
    def defaults(cls, request: Request) -> Defaults:
        (width, height), factor = request.dataset.resolution, request.given["latent_factor"]
        pictures = len(request.dataset)
        recipe = config.defaults(request.size, (width // factor, height // factor), pictures)
        on_cpu = request.size == "tiny" or not torch.accelerator.is_available()
        return recipe._replace(model=recipe.model | {"views": config.default_views((width, height), pictures, on_cpu)})

    @classmethod
    def plan(cls, request: Request) -> Plan:
        parent = request.init.config if isinstance(request.init, LatentModel) else None
        name = request.given.get("autoencoder", parent.autoencoder if parent else config.AUTOENCODER)
        if not name or not isinstance(name, str):
            raise UserError(f"model.autoencoder={name} must be a name on the Hub or a folder.")
        autoencoder = shared_autoencoder(name, "model.autoencoder", torch.device("cpu"))
        if parent and not autoencoder.matches(parent.autoencoder_checksum):
            raise UserError(f"model.autoencoder={name} is not that of init=, which is {parent.autoencoder}.")
        if isinstance(request.init, LatentModel):
            request.init.codec.autoencoder(autoencoder.device, name)  # with which it draws from here on
        _check_resolution(request.dataset.resolution, autoencoder.factor)
        found = {
            "autoencoder": name,
            "latent_channels": autoencoder.channels,
            "latent_factor": autoencoder.factor,
            "autoencoder_checksum": parent.autoencoder_checksum if parent else autoencoder.checksum,
        }
        return super().plan(replace(request, given=request.given | found))

    def batch_source(self) -> BatchSource:
        return LatentBatches(self.dataset, self.settings, self.model, self.extras, self._calibrate)

    def _calibrate(self, mean: Tensor, spread: Tensor) -> None:
        """A model that is fine-tuned keeps its parent's statistics, since its weights depend on them."""
        for codec in self.modules():  # the average has its own
            if isinstance(codec, LatentCodec) and not self.settings.init:
                codec.mean.copy_(mean)
                codec.spread.copy_(spread)

    def previews(self, model: Model, step: int) -> Previews:
        previews = super().previews(model, step)
        assert isinstance(previews, SeededPreviews)
        few = self.device.type == "cpu" and not self.settings.previews  # the user's prompts need a row each
        return _FewPreviews(**vars(previews)) if few else previews

    def sample_noise(self, count: int, phase: str) -> Batch:
        """The augmentation's labels come with the batch."""
        return {name: rows for name, rows in super().sample_noise(count, phase).items() if name != "labels"}

    def examples(self, batch: Batch) -> tuple[Tensor, Tensor | None, Tensor]:
        x, labels, regions = self.model.codec.standardised(batch["latents"]), batch["labels"], None
        if "regions" in batch:
            regions = augment.warped(augment.mirrored(coverage(batch["regions"], x), labels), labels)
        return x, regions, torch.cat([labels, batch["geometry"]], 1) if self.config.geometry else labels


class _FewPreviews(SeededPreviews):
    def layout(self, count: int) -> Layout:
        return super().layout(min(count, _PREVIEWS_ON_CPU))


def _multiple(side: int, factor: int) -> int:
    return max(factor, side // factor * factor)


def _check_resolution(resolution: tuple[int, int], factor: int) -> None:
    if (fitting := (_multiple(resolution[0], factor), _multiple(resolution[1], factor))) != resolution:
        raise UserError(
            f"This autoencoder needs sides that are multiples of {factor}, and {sides(resolution)} has others. "
            f"Give resolution={sides(fitting)}."
        )
    if factor >= _USUAL_FACTOR and max(resolution) < _LEAST_SIDE:
        log.warning(
            f"At {sides(resolution)}, the autoencoder loses eyes and lines. Use model=diffusion, or "
            f"resolution={_LEAST_SIDE} or more."
        )
