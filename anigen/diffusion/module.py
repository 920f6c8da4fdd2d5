"""Training a diffusion model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from anigen.data.dataset import Dataset
from anigen.diffusion import augment, config, schedule
from anigen.diffusion.model import DiffusionModel
from anigen.errors import UserError
from anigen.training.ema import Ema, power_decay
from anigen.training.fast_step import Batch, Form, Phase
from anigen.training.model import Model, to_float
from anigen.training.module import TrainingModule
from anigen.training.optimizers import Muon, adamw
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
    def recipe(cls, asked: Mapping[str, Any], size: Size, dataset: Dataset, init: Model | None) -> Recipe:
        given = {name: value for name, value in asked.items() if value is not None}
        recipe = config.defaults(size, dataset.resolution, len(dataset))
        if init:
            inherited = {name: init.config[name] for name in config.ARCHITECTURE}
            if conflicts := [name for name in inherited if given.get(name, inherited[name]) != inherited[name]]:
                name = conflicts[0]
                raise UserError(f"model.{name}={given[name]} does not fit init=, which has {inherited[name]}.")
            given |= inherited
        settings = config.Config.parse(recipe.model | given, "model.")
        return replace(recipe, model=settings.model_dump(mode="json"))

    @property
    def sampled(self) -> Model:
        return self.ema.average if self.ema else self.model

    def phases(self) -> list[Phase]:
        settings, denoiser = self.config, self.model.denoiser
        matrices = denoiser.hidden_matrices() if settings.optimizer == "muon" else []
        taken = set(map(id, matrices))
        rest = [parameter for parameter in denoiser.parameters() if id(parameter) not in taken]
        optimizers: list[torch.optim.Optimizer] = [
            adamw(rest, self.rate, settings.betas, 0 if matrices else settings.weight_decay)
        ]
        if matrices:
            optimizers.append(Muon(matrices, self.rate, weight_decay=settings.weight_decay))
        return [Phase("loss", self, self.loss, optimizers, self._average)]

    def schedule(self, images: int) -> None:
        settings, step = self.config, images // self.batch_size + 1
        warm_up = min(1, step / max(1, settings.warmup_steps))
        decay = math.sqrt(min(1, settings.decay_steps / step)) if settings.decay_steps else 1
        self.rate.fill_(settings.lr * warm_up * decay)
        if self.ema:
            self.ema.decay.fill_(power_decay(step, settings.ema_gamma))

    def draw(self, count: int) -> Batch:
        settings, device = self.config, self.device
        place, dropped, thinned, share = torch.rand(4, count, device=device)
        if settings.stratified:  # one level from each of `count` equal bands steadies the gradient
            place = (torch.arange(count, device=device) + place) / count
        # Prompts name only some of a picture's tags, so some pictures train on a random share of theirs.
        share = torch.where(thinned < settings.thin_prompt, share, 1) * (dropped >= settings.drop_prompt)
        width, height = self.model.resolution
        return {
            "level": schedule.training_levels(place, *settings.focus),
            "noise": torch.randn(count, 3, height, width, device=device),
            "kept": torch.rand(count, len(self.model.vocabulary), device=device) < share[:, None],
            "labels": augment.draw_labels(count, settings.mirror, settings.augment, device),
        }

    def loss(self, batch: Batch) -> Tensor:
        labels, noise = batch["labels"], batch["noise"]
        x = augment.mirrored(to_float(batch["images"]), labels)
        if self.config.augment:
            x = augment.warped(x, labels)
        alpha, sigma = schedule.alpha_sigma(self.log_snr[batch["level"]])
        tags = (batch["tags"] * batch["kept"]).float()
        output = self.model.denoiser(alpha * x + sigma * noise, batch["level"], tags, labels)
        return F.mse_loss(output, schedule.target(self.config.prediction, x, noise, alpha, sigma))

    def _average(self) -> None:
        if self.ema:
            self.ema.update(self.model)
