"""Training an in-betweener on cached tokens."""

import math
import warnings
from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from anigen.data.dataset import Dataset
from anigen.data.opening import SHOTS
from anigen.errors import UserError
from anigen.metrics.fidelity import psnr
from anigen.training import export
from anigen.training.ema import Ema, power_decay
from anigen.training.fast_step import Batch, Form, Phase, Statistics
from anigen.training.model import Model, to_tensor
from anigen.training.module import TrainingModule, inherit
from anigen.training.optimizers import rate_factor, with_muon
from anigen.training.run import Run
from anigen.training.settings import Recipe, Size, Training
from anigen.video import config, evaluation, pretrained
from anigen.video.model import VideoModel
from anigen.video.vqgan.model import VqganModel
from anigen.video.vqgan.module import VqganModule
from anigen.video.windows import Windows, cached_tokens, training_clips

_SHOWN_FRAMES = 6  # between the key frames of a preview
_WATCHED = 16  # clips that score each snapshot


class VideoModule(TrainingModule):
    largest: ClassVar[Mapping[Size, int]] = VqganModule.largest
    demo = SHOTS
    model: VideoModel
    rate: Tensor

    def __init__(self, model: VideoModel, settings: Training, dataset: Dataset, form: Form) -> None:
        super().__init__(model, settings, dataset, form)
        if settings.random_crop or settings.zoom or settings.data.mix or settings.data.balance:
            raise UserError("random_crop, zoom, data.mix and data.balance are for image models. Leave them out.")
        self.config, self._clips = model.settings, training_clips(dataset)
        self.ema = Ema(model) if self.config.ema_gamma else None
        self.register_buffer("rate", torch.zeros(()), persistent=False)
        self._own_share = 0.0
        if settings.trainer.gradient_checkpointing:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # its successor is too new
                model.predictor.gpt2.gradient_checkpointing_enable({"use_reentrant": False})

    @classmethod
    def own_resolution(cls, asked: Mapping[str, Any]) -> tuple[int, int] | None:
        return export.describe(_tokeniser_file(asked)).resolution

    @classmethod
    def recipe(
        cls, asked: Mapping[str, Any], size: Size, batch: int | None, dataset: Dataset, init: Model | None
    ) -> Recipe:
        longest = int(training_clips(dataset)["frames"].max()) - 2
        given = inherit(asked, init, config.ARCHITECTURE)
        if init and asked["vqgan"]:
            raise UserError("init= brings its own tokeniser. Leave model.vqgan out.")
        tokeniser = init.get_submodule("tokeniser") if init else export.load(_tokeniser_file(asked), _only_vqgan)
        assert isinstance(tokeniser, VqganModel)
        tokeniser.resolution = dataset.resolution
        gpt2 = pretrained.load(given["pretrained"]) if given.get("pretrained") and not init else None
        shape = pretrained.shape(gpt2) if gpt2 else {}
        if wrong := [name for name in shape if given.get(name, shape[name]) != shape[name]]:
            raise UserError(f"model.pretrained={given['pretrained']} has {wrong[0]}={shape[wrong[0]]}. Leave that out.")
        recipe = config.defaults(size, tokeniser.token_grid, given["layout"], given["previous"])
        usual = recipe.model | shape | {"tokeniser": tokeniser.config, "frames": min(longest, recipe.model["frames"])}
        settings = config.Config.parse(usual | given, "model.")

        def fill(model: VideoModel) -> None:
            model.tokeniser.adopt(tokeniser)
            if gpt2:
                pretrained.transplant(gpt2, model.predictor.gpt2)

        return replace(recipe, model=settings.model_dump(mode="json"), fill=fill)

    @property
    def averaged(self) -> VideoModel:
        return self.ema.average if self.ema else self.model

    def shardable(self) -> list[tuple[nn.Module, Iterable[nn.Module]]]:
        if self.config.optimizer != "adamw" or self.form.precision == "fp16":
            raise UserError("trainer.shard=true needs model.optimizer=adamw, and bf16 or fp32.")
        return [(model.predictor, model.predictor.gpt2.h) for model in dict.fromkeys([self.model, self.averaged])]

    def phases(self) -> list[Phase]:
        settings, predictor = self.config, self.model.predictor
        matrices = predictor.hidden_matrices() if settings.optimizer == "muon" else []
        optimizers = with_muon(predictor.parameters(), matrices, self.rate, settings.betas, settings.weight_decay)
        return [Phase("loss", self, self.loss, optimizers, self._average)]

    def schedule(self, images: int) -> None:
        settings, step = self.config, images // self.batch_size + 1
        factor = rate_factor(step, settings.warmup_steps, settings.decay_steps)
        if settings.cosine_steps:
            factor *= math.cos(math.pi / 2 * min(1, max(0, step - settings.warmup_steps) / settings.cosine_steps)) ** 2
        self.rate.fill_(settings.lr * factor)
        self._own_share = settings.own_frames(step)
        if self.ema:
            self.ema.decay.fill_(power_decay(step, settings.ema_gamma))

    def draw(self, count: int, phase: str) -> Batch:
        return {"own": torch.rand(count, self.config.unroll, device=self.device) < self._own_share}

    def loss(self, batch: Batch) -> tuple[Tensor, Statistics]:
        """Predict `unroll` frames in turn. Each then joins the context: the true one, or where `own`, the model's."""
        predictor, quantiser = self.model.predictor, self.model.tokeniser.network.quantiser
        keys, previous, targets = (predictor.states(batch[name], quantiser) for name in ("keys", "previous", "targets"))
        losses, scored = [], []
        for step, (target, own) in enumerate(zip(targets.unbind(1), batch["own"].unbind(1), strict=True)):
            elapsed = batch["elapsed"].float() + step
            prediction = predictor(keys, previous, elapsed, (batch["span"] - elapsed).clamp(min=1))
            losses.append(predictor.loss(prediction, target))
            scored.append(elapsed < batch["span"])
            newest = torch.where(own.view(-1, *[1] * (target.ndim - 1)), predictor.chosen(prediction.detach()), target)
            previous = torch.cat([previous, newest[:, None]], 1)[:, 1:]
        weights = torch.stack(scored)
        return ((torch.stack(losses) * weights).sum(0) / weights.sum(0)).mean(), {}

    def _average(self, _: Statistics) -> None:
        if self.ema:
            self.ema.update(self.model, "predictor")

    def _open_batches(self) -> Generator[Batch, None, None]:
        tokens = cached_tokens(self.dataset, self.model.tokeniser)
        yield from Windows(self._clips, self.config, self._sampler(len(self._clips))).batches(tokens, self.device)

    def readings(self) -> dict[str, Tensor]:
        return {"own_frames": torch.tensor(self._own_share)} if self.config.previous else {}

    def shown(self, count: int) -> tuple[list[int], int | None]:
        spans = evaluation.spans(self.dataset, max(2, count // 4), min(_SHOWN_FRAMES, self.config.frames))
        return [i for span in spans for i in span], len(spans[0])

    def preview(self, samples: list[int]) -> Tensor:
        length = len(evaluation.spans(self.dataset, 1, min(_SHOWN_FRAMES, self.config.frames))[0])
        rows = np.split(self.dataset.read(samples)[0], len(samples) // length)
        drawn = [self.sampled.between(Image.fromarray(row[0]), Image.fromarray(row[-1]), length - 2) for row in rows]
        return to_tensor(np.concatenate([[row[0], *frames, row[-1]] for row, frames in zip(rows, drawn, strict=True)]))

    def inspect(self) -> dict[str, float]:
        samples, length = self.shown(4 * _WATCHED)
        assert length
        scores = psnr(self.preview(samples), to_tensor(self.dataset.read(samples)[0])).view(-1, length)
        return {"psnr": round(float(scores[:, 1:-1].mean()), 3)}


def _tokeniser_file(asked: Mapping[str, Any]) -> Path:
    if not asked["vqgan"]:
        raise UserError(
            "model=video needs a tokeniser. Train one with model=vqgan, and name its run with model.vqgan=."
        )
    file = Run(Path(asked["vqgan"]).expanduser()).weights()
    if (family := export.describe(file).family) != VqganModel.family:
        raise UserError(f"model.vqgan={asked['vqgan']} is a {family} model. Train a tokeniser with model=vqgan.")
    return file


def _only_vqgan(_: str) -> type[Model]:
    return VqganModel
