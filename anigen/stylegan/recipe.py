"""Training a StyleGAN: its four phases, and what adapts between them."""

import copy
import functools
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from anigen.data.imaging.tensors import to_float
from anigen.data.loading.dataset import Dataset
from anigen.models.base import Model
from anigen.models.provenance import Size
from anigen.runtime import devices
from anigen.runtime.errors import UserError
from anigen.stylegan import augment, health, planning, presets, viewing
from anigen.stylegan.config import Config
from anigen.stylegan.discriminator import group_size
from anigen.stylegan.losses import overshoot, path_lengths, r1_penalty
from anigen.stylegan.model import StyleGanModel
from anigen.training import prompts
from anigen.training.optim.ema import update_average
from anigen.training.optim.optimizers import adamw
from anigen.training.plan import Plan, Request
from anigen.training.previews import Previews, SeededPreviews
from anigen.training.recipe import Recipe
from anigen.training.settings import Training
from anigen.training.step.fast_step import Batch, Phase, Statistics, StepMode

log = logging.getLogger(__name__)

_ADA_INTERVAL = 4  # steps
_W_AVG_RATE, _PATH_RATE, _SIGN_RATE = 0.005, 0.01, 0.01  # of the running means
_OVERSHOOT = 10  # its weight: the backbone sees clamped pictures, so nothing else would bring such pixels back


class StyleGanRecipe(Recipe):
    """`generator` is the one that trains. The model holds its moving average, and the discriminators."""

    largest: ClassVar[Mapping[Size, int]] = {"tiny": 32, "small": 128, "base": 512}
    model_class = StyleGanModel
    config_class = Config
    model: StyleGanModel
    p: Tensor  # the probability of each augmentation
    signs: Tensor  # their excess over the target, summed since p last moved
    real_sign: Tensor  # the running mean sign of real logits: near 1, the discriminator has memorised
    path_mean: Tensor
    ada_due: Tensor
    ema_decay: Tensor

    def __init__(self, model: StyleGanModel, settings: Training, dataset: Dataset, mode: StepMode) -> None:
        super().__init__(model, settings, dataset, mode)
        if settings.trainer.gradient_checkpointing:
            raise UserError("StyleGAN has no trainer.gradient_checkpointing. To save memory, raise trainer.accumulate.")
        assert isinstance(model.config, Config)
        self.config = model.config
        self.generator = copy.deepcopy(model.generator)
        model.generator.requires_grad_(False)
        self.augment = augment.Augment(model.resolution)
        self.viewer = viewing.Viewer(self.config.backbone, self.config, model.resolution) if model.projected else None
        for name in ("p", "signs", "real_sign", "path_mean"):
            self.register_buffer(name, torch.zeros(()))
        for name in ("ada_due", "ema_decay"):
            self.register_buffer(name, torch.zeros(()), persistent=False)
        if mode.precision == "fp16" and self.config.clamp is None:  # its activations may lie beyond that range
            self.mode = replace(mode, precision="fp32")
        share = self.batch_size // (settings.trainer.ranks * mode.accumulate)
        self.group = group_size(self.batch_size)
        if share % self.group:
            log.warning(
                f"Each part of the batch holds {share}, so the discriminator cannot compare pictures in groups of "
                f"{self.group}. That changes the result: prefer parts that are multiples of {self.group}."
            )
            self.group = group_size(share)

    @classmethod
    def default_resolution(cls, own: tuple[int, int], size: Size) -> tuple[int, int]:
        return presets.nearest_resolution(super().default_resolution(own, size))

    @classmethod
    def plan(cls, request: Request) -> Plan:
        return planning.plan(request)

    def phases(self) -> list[Phase]:
        config, discriminator, projected = self.config, self.model.discriminator, self.model.projected
        path_every = config.path_interval if config.path_weight else 0
        r1_every = config.r1_interval if config.r1_gamma else 0
        g, d = self._adam(list(self.generator.parameters()), config.lr, path_every), []
        if discriminator:
            fixed = {id(each) for layer in discriminator.freezable()[: config.freeze_d] for each in layer.parameters()}
            trained = [each for each in discriminator.parameters() if id(each) not in fixed]
            d.append(self._adam(trained, config.d_lr, r1_every))
        if projected and self.viewer:
            self.viewer.to(devices.PRECISIONS[self.mode.precision])
            d.append(self._adam(list(projected.parameters()), config.head_lr, 0))
        phase = functools.partial(Phase, network=self, autocast=False)
        phases = [
            phase("g_loss", loss=self.generator_loss, optimizers=[g], after=self._track_w),
            phase("path_loss", loss=self.path_loss, optimizers=[g], after=self._track_path, every=path_every),
            phase("d_loss", loss=self.discriminator_loss, optimizers=d, after=self._adapt),
            phase("r1_loss", loss=self.r1_loss, optimizers=d[:1], every=r1_every),
        ]
        return [each for each in phases if each.every]

    def _adam(self, parameters: list[Any], rate: float, lazy_every: int) -> torch.optim.Optimizer:
        """A lazy regulariser takes steps of its own, for which the rate and β make up."""
        share = lazy_every / (lazy_every + 1) if lazy_every else 1
        return adamw(parameters, torch.tensor(rate * share, device=self.device), (0.0, 0.99**share), weight_decay=0)

    def schedule(self, step: int) -> None:
        config, images = self.config, (step - 1) * self.batch_size
        half_life = min(1000 * config.ema_kimg, config.ema_ramp * images if config.ema_ramp else torch.inf)
        self.ema_decay.fill_(0.5 ** (self.batch_size / half_life) if half_life else 0)
        self.ada_due.fill_(step % _ADA_INTERVAL == 0)

    def sample_noise(self, count: int, phase: str) -> Batch:
        config, device, generator = self.config, self.device, self.generator
        noise = {}
        if config.conditional:
            share = prompts.sample_shares(count, config.drop_prompt, config.thin_prompt, device)
            noise["kept"] = prompts.sample_kept(share, len(self.model.vocabulary))
        if phase != "r1_loss":
            mixes, place = torch.rand(2, device=device)
            cutoff = torch.where(mixes < config.mixing, 1 + (place * (generator.styles - 1)).floor(), generator.styles)
            noise["second"] = (torch.arange(generator.styles, device=device) >= cutoff).expand(count, -1)
            noise["z"] = torch.randn(count, 2, config.z_dim, device=device)
            noise["noise"] = torch.randn(count, sum(generator.noise_sizes), device=device)
        if phase == "path_loss":
            noise["direction"] = torch.randn(count, 3, *self.model.resolution[::-1], device=device)
        if phase in ("g_loss", "d_loss"):
            noise["fake_augment"] = augment.sample_parameters(count, device)
        if phase in ("d_loss", "r1_loss"):
            noise["real_augment"] = augment.sample_parameters(count, device)
            noise["mirrored"] = torch.rand(count, 1, 1, 1, device=device) < 0.5 * config.mirror
        if self.viewer and phase in ("g_loss", "d_loss"):
            noise |= {name: viewing.sample_parameters(count, device) for name in ("fake_view", "real_view")}
        return noise

    def generator_loss(self, batch: Batch) -> tuple[Tensor, Statistics]:
        config, (fakes, styles), tags, losses = self.config, self._fakes(batch), self._tags(batch), []
        if config.pixel:
            losses.append(config.pixel * F.softplus(-self._logits(fakes, tags, batch["fake_augment"])))
        if config.projected:
            logits = self._patch_logits(fakes, tags, batch["fake_view"])
            losses.append(config.projected * (_OVERSHOOT * overshoot(fakes) - logits.mean(1)))
        return torch.stack(losses).sum(0).mean(), {"w": styles[:, 0].mean(0)}

    def path_loss(self, batch: Batch) -> tuple[Tensor, Statistics]:
        """On half the batch. Its target is the mean before this step, which no other rank's share has to supply."""
        half = {name: rows[::2] for name, rows in batch.items()}
        lengths = path_lengths(*self._fakes(half), half["direction"])
        weight = self.config.path_weight * self.config.path_interval
        return weight * (lengths - self.path_mean).square().mean(), {"length": lengths.mean()}

    def discriminator_loss(self, batch: Batch) -> tuple[Tensor, Statistics]:
        """The two share no weights, so their losses need none. `sign` is the pixel one's, where there is one."""
        pictures, tags = torch.cat([self._fakes(batch)[0], self._reals(batch)]), self._tags(batch).repeat(2, 1)
        losses = []
        if self.config.projected:
            view = torch.cat([batch["fake_view"], batch["real_view"]])
            fake, real = self._patch_logits(pictures, tags, view).chunk(2)
            losses.append(((1 + fake).relu() + (1 - real).relu()).mean(1))
        if self.config.pixel:
            augmentation = torch.cat([batch["fake_augment"], batch["real_augment"]])
            fake, real = self._logits(pictures, tags, augmentation).chunk(2)
            losses.append(F.softplus(fake) + F.softplus(-real))
        return torch.stack(losses).sum(0).mean(), {"sign": real.sign().mean()}

    def r1_loss(self, batch: Batch) -> tuple[Tensor, Statistics]:
        reals = self._reals(batch).requires_grad_()
        penalty = r1_penalty(self._logits(reals, self._tags(batch), batch["real_augment"]), reals)
        return self.config.r1_gamma / 2 * self.config.r1_interval * penalty.mean(), {}

    def readings(self) -> dict[str, Tensor]:
        return {"ada_p": self.p, "real_sign": self.real_sign}

    def previews(self, model: Model, step: int) -> Previews:
        return _CheckedPreviews(self, step)

    def _tags(self, batch: Batch) -> Tensor:
        """Fakes take the tags of the real pictures beside them."""
        return (batch["tags"] * batch["kept"] if self.config.conditional else batch["tags"]).float()

    def _reals(self, batch: Batch) -> Tensor:
        return to_float(torch.where(batch["mirrored"], batch["images"].flip(3), batch["images"]))

    def _fakes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Pictures and their styles, of which those marked `second` come from a second latent."""
        z, tags = batch["z"].transpose(0, 1).flatten(0, 1), self._tags(batch).repeat(2, 1)
        first, second = self.generator.mapping(z, tags)[:, None].chunk(2)
        styles = torch.where(batch["second"][:, :, None], second, first)
        return self.generator(styles, batch["noise"], devices.PRECISIONS[self.mode.precision]), styles

    def _logits(self, pictures: Tensor, tags: Tensor, augmentation: Tensor) -> Tensor:
        assert self.model.discriminator
        if self.config.ada_limit:
            pictures = self.augment(pictures, augmentation, self.p)
        logits: Tensor = self.model.discriminator(pictures, tags, self.group, devices.PRECISIONS[self.mode.precision])
        return logits

    def _patch_logits(self, pictures: Tensor, tags: Tensor, view: Tensor) -> Tensor:
        assert self.model.projected and self.viewer
        logits: Tensor = self.model.projected(self.viewer(pictures, view), tags, self.group)
        return logits

    def _track_w(self, statistics: Statistics) -> None:
        self.generator.w_avg.lerp_(statistics["w"], _W_AVG_RATE)

    def _track_path(self, statistics: Statistics) -> None:
        self.path_mean.lerp_(statistics["length"], _PATH_RATE)

    def _adapt(self, statistics: Statistics) -> None:
        """Move p towards where real logits keep the target sign, and average the generator."""
        config, average = self.config, self.model.generator
        self.real_sign.lerp_(statistics["sign"], _SIGN_RATE)
        self.signs += statistics["sign"] - config.ada_target
        move = _ADA_INTERVAL * self.batch_size / (1000 * config.ada_kimg)
        self.p.addcmul_(self.signs.sign(), self.ada_due, value=move).clamp_(0, config.ada_limit)
        self.signs *= 1 - self.ada_due
        update_average(average, self.generator, self.ema_decay)
        average.w_avg.copy_(self.generator.w_avg)


class _CheckedPreviews(SeededPreviews):
    def __init__(self, recipe: StyleGanRecipe, step: int) -> None:
        super().__init__(recipe.model, recipe.dataset)
        self._recipe, self._step = recipe, step

    def scores(self) -> dict[str, float]:
        health.check_augmentation(float(self._recipe.p), float(self._recipe.real_sign), self._recipe.config)
        return {"diversity": health.check_diversity(self.model, self.dataset, self._step)}
