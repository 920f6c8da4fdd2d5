"""Training a diffusion model."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from anigen.data.imaging import images
from anigen.data.imaging.images import Place
from anigen.data.loading.dataset import Dataset
from anigen.data.metadata.tags import split
from anigen.diffusion import augment, backbone, conditioning, config, fine_tuning, geometry
from anigen.diffusion.captions import WORDINGS, Embeddings
from anigen.diffusion.codec import PixelCodec, coverage
from anigen.diffusion.denoiser import Denoiser
from anigen.diffusion.guide import Trail
from anigen.diffusion.loss import denoising_loss
from anigen.diffusion.model import DiffusionModel
from anigen.diffusion.process import training_timesteps
from anigen.diffusion.replay import PHRASES, Inputs, Replay
from anigen.models.base import Model
from anigen.pretrained.text import TextEncoder
from anigen.runtime.errors import UserError
from anigen.training import prompts
from anigen.training.batches import BatchSource, PictureBatches
from anigen.training.plan import Plan, Request
from anigen.training.previews import Previews, SeededPreviews
from anigen.training.settings import Defaults, Training
from anigen.training.single_network import SingleNetworkRecipe
from anigen.training.step.fast_step import Batch, Phase, Statistics, StepMode

_REGIONS: dict[str, list[geometry.Region]] = {"hands": ["hands"], "faces": ["faces"], "both": ["hands", "faces"]}
_SEARCHED = 5000  # samples that are searched for a box before training starts


class DiffusionRecipe(SingleNetworkRecipe):
    model_class = DiffusionModel
    config_class: ClassVar[type[config.Config]] = config.Config
    model: DiffusionModel
    config: config.Config
    log_snr: Tensor
    anchored: Tensor
    trained = "denoiser"

    def __init__(self, model: DiffusionModel, settings: Training, dataset: Dataset, mode: StepMode) -> None:
        super().__init__(model, settings, dataset, mode)
        self.register_buffer("log_snr", model.process.log_snr.float(), persistent=False)
        follows = self.config.guide if self.config.guide_follows != "nothing" else None
        self.trail = Trail(self._followed(model.denoiser), follows) if follows else None
        trigger = [tag for tag in split(settings.trigger or "") if self.config.replay and tag in self.config.triggers]
        self.replay = self._replay(trigger) if self.config.replay else None
        # Without their trigger, the new pictures would change what the old prompts draw.
        self.register_buffer("anchored", torch.from_numpy(model.vocabulary.encode([trigger])).bool(), persistent=False)
        self._drop_prompt = 0 if trigger and self.config.text else self.config.drop_prompt
        if self.ema:  # only the average is sampled
            model.guide = model.base = None
        if settings.trainer.gradient_checkpointing:
            for part in model.denoiser.parts:
                part.unet.enable_gradient_checkpointing()

    def _followed(self, network: Denoiser) -> nn.Module:
        return network.details[-1] if self.config.guide_follows == "detail" else network

    def _replay(self, trigger: list[str]) -> Replay:
        known = (
            PHRASES if self.config.text else dict(list(self.model.vocabulary.counts.items())[: self.config.base_tags])
        )
        kept = fine_tuning.to_keep(known, self.dataset.index.tag_names, trigger) or ({} if trigger else known)
        return Replay(self.model, kept, trigger, self.settings.seed)

    @classmethod
    def defaults(cls, request: Request) -> Defaults:
        return config.defaults(request.size, request.dataset.resolution, len(request.dataset))

    @classmethod
    def plan(cls, request: Request) -> Plan:
        dataset, init, recipe = request.dataset, request.init, cls.defaults(request)
        given = request.inheriting(config.ARCHITECTURE)
        inherited = {name: getattr(init.config, name) for name in config.CONDITIONS} if init else {}
        if isinstance(init, DiffusionModel):
            recipe = fine_tuning.defaults(init, dataset, given, recipe)
            if init.config.text:
                given.setdefault("text", init.config.text)
        elif unused := [name for name in ("replay", "enlarge") if given.get(name)]:
            raise UserError(f"model.{unused[0]}= is for fine-tuning. Name the model to start from with init=.")
        encoder = TextEncoder(given["text"], "model.text") if given.get("text") else None
        if encoder:
            given |= {"text_width": encoder.width, "text_checksum": encoder.checksum}
        if any(given.get(name, value) != value for name, value in inherited.items()):
            raise UserError("model.text= and model.geometry= must be those of init=. Leave them out.")
        settings = cls.config_class.parse(recipe.model | inherited | given, "model.")
        guide = config.GUIDE * bool(settings.ema_gamma) if settings.guide is None else settings.guide
        sampling = config.carried_sampling(({} if guide else config.FIRST_SAMPLING) | recipe.model.get("sampling", {}))
        settings = settings.model_copy(update={"guide": guide, "sampling": sampling})
        if settings.region_weight > 1:
            _check_boxes(dataset, _REGIONS[settings.regions])

        def initialise(model: DiffusionModel, device: torch.device) -> None:
            if encoder:
                encoder.network.to(device)
                model.text_mean, model.text_spread = Embeddings.of(dataset, encoder).spread()

        max_tags = 0 if encoder else settings.max_tags
        return Plan(settings, recipe.batch, recipe.kimg, max_tags, initialise)

    def batch_source(self) -> BatchSource:
        return PictureBatches(self.dataset, self.settings, self.model, self.extras)

    def previews(self, model: Model, step: int) -> Previews:
        """An untrained network gives noise however many steps it takes, so its preview takes one."""
        assert isinstance(model, DiffusionModel)
        return SeededPreviews(model, self.dataset, {} if step or self.settings.init else {"steps": 1})

    def phases(self) -> list[Phase]:
        matrices = [each for part in self.model.denoiser.parts for each in backbone.hidden_matrices(part.unet)]
        optimizers = self.optimizers_for(matrices, self.config.weight_decay, self._already_right())
        return [Phase("loss", self, self.loss, optimizers, self.after_update)]

    def _already_right(self) -> list[Tensor]:
        """In an enlarged pixel model, all but the newest UNet. Enlarged latents are not right to begin with."""
        network = self.model.denoiser
        if not network.details or not isinstance(self.model.codec, PixelCodec) or self.replay:
            return []
        newest = set(map(id, network.details[-1].parameters()))
        return [each for each in network.parameters() if id(each) not in newest]

    def schedule(self, step: int) -> None:
        super().schedule(step)
        if self.trail:
            self.trail.follow(self._followed(self.averaged.denoiser), self._followed(self.averaged.guide), step - 1)
        if self.replay:
            self.replay.refresh(self.model, step, self.batch_size)

    def after_update(self, statistics: Statistics) -> None:
        if self.replay:
            self.replay.hasten_new_tags(self.model.denoiser)
        super().after_update(statistics)

    def sample_noise(self, count: int, phase: str) -> Batch:
        settings, device = self.config, self.device
        uniform = torch.rand(count, device=device)
        if settings.stratified:  # one level from each of `count` equal bands steadies the gradient
            uniform = (torch.arange(count, device=device) + uniform) / count
        shares = prompts.sample_shares(count, self._drop_prompt, settings.thin_prompt, device)
        random = {
            "timesteps": training_timesteps(uniform, *settings.focus),
            "noise": torch.randn(count, *self.model.codec.shape(self.model.resolution), device=device),
            "kept": prompts.sample_kept(shares, len(self.model.vocabulary)) | self.anchored,
            "labels": augment.sample_labels(count, settings.mirror, settings.augment, device),
        }
        if settings.text:
            wording = torch.randint(WORDINGS, (count, 1), device=device) == torch.arange(WORDINGS, device=device)
            random["wording"] = wording & (shares > 0)[:, None]
        return random | (self.replay.sample(count) if self.replay else {})

    def loss(self, batch: Batch) -> tuple[Tensor, Statistics]:
        x, regions, labels = self.examples(batch)
        process = replace(self.model.process, log_snr=self.log_snr)  # whose table is on the device
        z, target = process.diffuse(x, batch["noise"], batch["timesteps"])
        new = Inputs(z, batch["timesteps"], self._prompts(batch), labels)
        if not self.replay:
            return denoising_loss(self.model.denoiser(*new), target, regions, self.config.region_weight), {}
        old_z, _ = process.diffuse(batch["old_codes"], batch["noise"], batch["timesteps"])
        inputs, targets = self.replay.lessons(new, target, old_z, batch)
        (output, replayed), (target, kept) = self.model.denoiser(*inputs).chunk(2), targets.chunk(2)
        loss = denoising_loss(output, target, regions, self.config.region_weight)
        return loss + (self.config.replay or 0) * denoising_loss(replayed, kept), {}

    def examples(self, batch: Batch) -> tuple[Tensor, Tensor | None, Tensor]:
        """The batch's augmented codes, their regions if any, and the labels that describe them.

        A recipe whose batches hold codes that were encoded beforehand overrides this and `batch_source`.
        """
        codec, labels = self.model.codec, batch["labels"]

        def augmented(x: Tensor) -> Tensor:
            x = augment.mirrored(x, labels)
            return augment.warped(x, labels) if self.config.augment else x

        x = codec.clip(augmented(codec.encode(batch["images"])))
        regions = augmented(coverage(batch["regions"], x)) if "regions" in batch else None
        return x, regions, torch.cat([labels, batch["geometry"]], 1) if self.config.geometry else labels

    def _prompts(self, batch: Batch) -> Tensor:
        if not self.config.text:
            return (batch["tags"] * batch["kept"]).float()
        embeddings = (batch["texts"] * batch["wording"][..., None]).sum(1)
        return conditioning.standardised(embeddings, self.model.text_mean, self.model.text_spread)

    def extras(self, samples: list[int], places: list[Place]) -> dict[str, NDArray[np.generic]]:
        settings, dataset, found = self.config, self.dataset, dict[str, NDArray[np.generic]]()
        if self._texts:
            found["texts"] = self._texts.table[self._texts.rows[samples]]
        if settings.geometry or settings.region_weight > 1:
            records, resolution = [cast(geometry.Record, dataset.record(i)) for i in samples], dataset.resolution
            sizes = [images.upright_size(dataset.picture_bytes(i)) for i in samples]
            crops = [
                (record, size, images.window(size, resolution, place))
                for record, size, place in zip(records, sizes, places, strict=True)
            ]
            if settings.geometry:
                found["geometry"] = np.array([geometry.labels(*crop, resolution) for crop in crops], np.float32)
            if settings.region_weight > 1:
                kinds = _REGIONS[settings.regions]
                found["regions"] = np.stack(
                    [geometry.mask(record, kinds, window, resolution) for record, _, window in crops]
                )
        return found

    @functools.cached_property
    def _texts(self) -> Embeddings | None:
        return Embeddings.of(self.dataset, self.model.text_encoder()) if self.config.text else None


def _check_boxes(dataset: Dataset, kinds: Sequence[str]) -> None:
    if not any(dataset.record(i).get(kind) for i in dataset.subset(_SEARCHED) for kind in kinds):
        raise UserError(
            f"model.region_weight= needs boxes, and {dataset.name} seems to have no {' or '.join(kinds)}. "
            "`python -m data_prep crop` records them; crop.hands=true keeps the crops that show a hand."
        )
