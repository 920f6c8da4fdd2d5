"""Training a diffusion model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from anigen.data.dataset import Dataset
from anigen.diffusion import augment, config, schedule
from anigen.diffusion.model import DiffusionModel
from anigen.training import prompts
from anigen.training.ema import Ema, power_decay
from anigen.training.fast_step import Batch, Form, Phase, Statistics
from anigen.training.model import Model, to_float
from anigen.training.module import TrainingModule, inherit
from anigen.training.optimizers import rate_factor, with_muon
from anigen.training.settings import Recipe, Size, Training


class DiffusionModule(TrainingModule):
    largest: ClassVar[Mapping[Size, int]] = {"tiny": 64, "small": 128, "base": 256}
    model: DiffusionModel
    rate: Tensor
    log_snr: Tensor

    def __init__(self, model: DiffusionModel, settings: Training, dataset: Dataset, form: Form) -> None:
        super().__init__(model, settings, dataset, form)
        self.config = model.settings
        self.ema = Ema(model) if self.config.ema_gamma else None
        self.register_buffer("rate", torch.zeros(()), persistent=False)
        self.register_buffer("log_snr", model.log_snr.float(), persistent=False)
        if settings.trainer.gradient_checkpointing:
            model.denoiser.unet.enable_gradient_checkpointing()

    @classmethod
    def recipe(
        cls, asked: Mapping[str, Any], size: Size, batch: int | None, dataset: Dataset, init: Model | None
    ) -> Recipe:
        recipe = config.defaults(size, dataset.resolution, len(dataset))
        settings = config.Config.parse(recipe.model | inherit(asked, init, config.ARCHITECTURE), "model.")
        return replace(recipe, model=settings.model_dump(mode="json"), max_tags=settings.max_tags)

    @property
    def sampled(self) -> Model:
        return self.ema.average if self.ema else self.model

    def phases(self) -> list[Phase]:
        settings, denoiser = self.config, self.model.denoiser
        matrices = denoiser.hidden_matrices() if settings.optimizer == "muon" else []
        optimizers = with_muon(denoiser.parameters(), matrices, self.rate, settings.betas, settings.weight_decay)
        return [Phase("loss", self, self.loss, optimizers, self._average)]

    def schedule(self, images: int) -> None:
        settings, step = self.config, images // self.batch_size + 1
        self.rate.fill_(settings.lr * rate_factor(step, settings.warmup_steps, settings.decay_steps))
        if self.ema:
            self.ema.decay.fill_(power_decay(step, settings.ema_gamma))

    def draw(self, count: int, phase: str) -> Batch:
        settings, device = self.config, self.device
        place = torch.rand(count, device=device)
        if settings.stratified:  # one level from each of `count` equal bands steadies the gradient
            place = (torch.arange(count, device=device) + place) / count
        shares = prompts.draw_shares(count, settings.drop_prompt, settings.thin_prompt, device)
        width, height = self.model.resolution
        return {
            "level": schedule.training_levels(place, *settings.focus),
            "noise": torch.randn(count, 3, height, width, device=device),
            "kept": prompts.draw_kept(shares, len(self.model.vocabulary)),
            "labels": augment.draw_labels(count, settings.mirror, settings.augment, device),
        }

    def loss(self, batch: Batch) -> tuple[Tensor, Statistics]:
        labels, noise = batch["labels"], batch["noise"]
        x = augment.mirrored(to_float(batch["images"]), labels)
        if self.config.augment:
            x = augment.warped(x, labels)
        alpha, sigma = schedule.alpha_sigma(self.log_snr[batch["level"]])
        tags = (batch["tags"] * batch["kept"]).float()
        output = self.model.denoiser(alpha * x + sigma * noise, batch["level"], tags, labels)
        return F.mse_loss(output, schedule.target(self.config.prediction, x, noise, alpha, sigma)), {}

    def _average(self, _: Statistics) -> None:
        if self.ema:
            self.ema.update(self.model)
