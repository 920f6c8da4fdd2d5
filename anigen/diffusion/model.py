"""A diffusion model, as it is exported and sampled."""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from anigen.data.imaging.tensors import to_pictures
from anigen.data.metadata.tags import Vocabulary
from anigen.diffusion import conditioning, guidance, sampling, to_diffusers, weighting
from anigen.diffusion.backbone import Network
from anigen.diffusion.codec import Codec, PixelCodec
from anigen.diffusion.config import WHOLE, Config, Sampling
from anigen.diffusion.denoiser import Denoiser
from anigen.diffusion.process import Level, NoiseProcess, cosine_log_snr
from anigen.diffusion.repainting import Canvas, Known, Source, WholePicture
from anigen.models.base import Model
from anigen.models.pictures import AnyPicture, PictureModel, Prompts, as_picture
from anigen.models.seeds import Seeds
from anigen.pretrained.text import TextEncoder, shared_encoder
from anigen.runtime.errors import UserError
from anigen.runtime.graphs import GraphCache

# Which networks draw a prompt: the trained one, the base, or the trained one with the base's guidance.
type _Route = Literal["tuned", "base", "both"]

_RESAMPLES = 3  # at each level, when repainting
_STRENGTH = 0.6  # without a mask
_USUAL_BATCH, _USUAL_PIXELS = {"cpu": 1, "cuda": 16, "mps": 4}, 2**20  # at most, of each


class DiffusionModel(PictureModel):
    family = "diffusion"
    config_class = Config
    sampling_class = Sampling
    config: Config
    batch_pixels: ClassVar[Mapping[str, int]] = {"cpu": 2**15, "cuda": 2**19, "mps": 2**17}
    formats: ClassVar[Sequence[str]] = ("diffusers",)
    text_mean: Tensor
    text_spread: Tensor
    summary = "A pixel diffusion model of anime pictures, built on diffusers' UNet and trained with anigen."

    def __init__(self, config: Config, resolution: tuple[int, int], vocabulary: Vocabulary) -> None:
        super().__init__(config, resolution, vocabulary)
        self._graphs = GraphCache()
        if config.text:
            self.register_buffer("text_mean", torch.zeros(config.text_width))
            self.register_buffer("text_spread", torch.ones(()))
        self.codec = self.build_codec()
        self.process = NoiseProcess(cosine_log_snr(config.shift), config.prediction)
        self.denoiser = Denoiser(config, self.codec.shape(resolution)[0], len(vocabulary))
        self.guide = copy.deepcopy(self.denoiser).requires_grad_(False) if config.guide else None
        self.base = None if config.kept_tags is None else copy.deepcopy(self.denoiser).requires_grad_(False)

    def build_codec(self) -> Codec:
        """Override it to diffuse in another space. Loading calls it on the meta device, so it must read no weights."""
        return PixelCodec()

    def initialise_from(self, parent: Model) -> None:
        """New tags start without effect."""
        assert isinstance(parent, DiffusionModel)
        guide = parent.denoiser if self.config.guide_follows == "all" else parent.guide
        base = parent.base or parent.denoiser
        for network, source in ((self.denoiser, parent.denoiser), (self.guide, guide), (self.base, base)):
            for part, old in zip(network.parts, source.parts, strict=False) if network and source else ():
                part.initialise_from(old)
        for name, statistic in parent.named_buffers():  # of the texts and of the codes
            if not name.startswith(("denoiser.", "guide.", "base.")):
                self.get_buffer(name).copy_(statistic)

    @property
    def parameter_count(self) -> int:
        """Without the guide and the base, which do not train."""
        return sum(parameter.numel() for parameter in self.denoiser.parameters())

    @property
    def external_networks(self) -> dict[str, str]:
        return {"text encoder": self.public_config()["text"]} if self.config.text else {}

    @property
    def networks(self) -> dict[str, Denoiser]:
        """By their names in a folder for diffusers."""
        found = {"unet": self.denoiser, "guide": self.guide, "base": self.base}
        return {name: network for name, network in found.items() if network}

    @property
    def unguided(self) -> Mapping[str, object]:
        """Autoguidance stays as users get it, since it corrects the network's errors and keeps the variety."""
        return {**self._sampling_defaults, "guidance": 1}

    @property
    def _sampling_defaults(self) -> dict[str, object]:
        return self.config.sampling | ({} if self.config.guide else {"autoguidance": None})

    def parse_options(self, options: Mapping[str, object]) -> Sampling:
        """A `batch` that is given as None is as many as fit."""
        batch = max(1, min(_USUAL_BATCH[self.device.type], _USUAL_PIXELS // math.prod(self.resolution)))
        settings: Sampling = self.sampling_class.parse({**self._sampling_defaults, "batch": batch, **options})
        if settings.autoguidance not in (None, 1) and not self.guide:
            raise UserError(
                f"autoguidance={settings.autoguidance:g} needs a guide, and this model was trained without one. "
                "Leave it out."
            )
        if settings.view != WHOLE and not self.config.geometry:
            raise UserError("view= needs a model that was trained with model.geometry=true.")
        return settings

    @property
    def prompted(self) -> bool:
        return bool(self.vocabulary or self.config.text)

    def knows(self, tag: str) -> bool:
        return bool(self.config.text) or super().knows(tag)

    def parse(self, prompt: str) -> list[str]:
        return weighting.parse_text(prompt) if self.config.text else weighting.parse_tags(prompt, self.vocabulary)

    def text_encoder(self, name: str | None = None) -> TextEncoder:
        """The one that it trained with. It is no part of the model's weights."""
        encoder = shared_encoder(name or str(self.config.text), self.device)
        if not math.isclose(encoder.checksum, self.config.text_checksum, rel_tol=1e-3):
            raise UserError(
                f"That is not the text encoder that this model trained with, {self.public_config()['text']}."
            )
        return encoder

    def conditions(self, tags: Sequence[Sequence[str]], encoder: str | None = None) -> Tensor:
        """The prompts as the denoiser takes them, (B, P)."""
        if not self.config.text:
            rows = np.zeros((len(tags), len(self.vocabulary)), np.float32)
            for row, each in zip(rows, tags, strict=True):
                weights = weighting.tag_weights(each, self.vocabulary)
                row[list(weights)] = list(weights.values())
            return torch.from_numpy(rows).to(self.device)
        return torch.stack([self._embedded(weighting.text_weights(each), encoder) for each in tags])

    def _embedded(self, shares: Mapping[str, float], encoder: str | None) -> Tensor:
        total = torch.zeros_like(self.text_mean)
        for text, share in shares.items():
            embedding = self.text_encoder(encoder).cached(text)[None].to(self.device)
            total += share * conditioning.standardised(embedding, self.text_mean, self.text_spread)[0]
        return total

    def _condition_key(self, tags: Sequence[str]) -> object:
        """Equal for prompts with equal conditions. Comparing the conditions themselves would wait for the device."""
        return weighting.text_weights(tags) if self.config.text else weighting.tag_weights(tags, self.vocabulary)

    def _parted(self, tags: Sequence[str]) -> tuple[list[str], list[str]]:
        """A prompt's triggers, and the rest of it."""
        if self.config.text:
            return weighting.parted_text(tags, self.config.triggers)
        return weighting.parted_tags(tags, self.config.triggers, self.vocabulary)

    def portable(self, kind: str, options: Mapping[str, object]) -> dict[str, bytes]:
        copy = Sampling.parse(options).text_encoder
        if not isinstance(self.codec, PixelCodec):
            raise UserError("Only a model that works in pixels or in latents can be exported for diffusers.")
        text = None
        if self.config.text:
            text = to_diffusers.Text(self.text_encoder(copy), self.text_mean, self.text_spread)
        return to_diffusers.folder(self.networks, self.process, self.tags, self.resolution, text, self.config)

    def is_export(self, kind: str, path: Path) -> bool:
        return to_diffusers.is_our_folder(path)

    def repaint(
        self,
        picture: AnyPicture,
        mask: AnyPicture | None = None,
        prompt: Prompts = "",
        seeds: Seeds | None = None,
        **options: Any,
    ) -> Iterator[Image.Image]:
        """For each seed, the picture with what is white in the mask drawn anew. Both are paths or pictures.

        Without a mask all of it is, at the model's resolution. `strength` says how much of the old content goes.
        """
        picture = as_picture(picture, "picture")
        canvas: Source
        if mask is None:
            canvas = WholePicture(picture, self.resolution)
            options["strength"] = _STRENGTH if options.get("strength") is None else options["strength"]
        else:
            canvas = Canvas(picture, as_picture(mask, "mask"), self.resolution)
        numbers, tags = self.inputs(prompt, seeds, options)
        batches = self._batches(numbers, tags, options, canvas)
        return (canvas.pasted(each) for batch in batches for each in to_pictures(batch))

    def generate(
        self, seeds: Sequence[int], tags: Sequence[Sequence[str]], options: Mapping[str, object]
    ) -> Iterator[Tensor]:
        return self._batches(seeds, tags, options, None)

    def _batches(
        self, seeds: Sequence[int], tags: Sequence[Sequence[str]], options: Mapping[str, object], canvas: Source | None
    ) -> Iterator[Tensor]:
        settings = self.parse_options(options)
        if settings.strength and not canvas:
            raise UserError("strength= says how much of a picture to redraw. Name one with image=, or use `repaint`.")
        negative = self.parse(settings.negative)
        batch = settings.batch or min(self.max_batch, len(seeds))
        # A CUDA graph saves Python's overhead, which limits small batches. For large ones it would only pin memory.
        graphed = self.device.type == "cuda" and settings.batch
        eager = self._network, self._guide, self._base
        networks = [self._graphs.replayed(each, self) if graphed else each for each in eager]
        with torch.no_grad():
            known = canvas.known(self.codec, self.device) if canvas else None
        return (
            self._generate(networks, part, negative, batch, settings, known)
            for part in itertools.batched(zip(seeds, tags, strict=True), batch)
        )

    def _network(self, *inputs: Tensor) -> Tensor:
        return sampling.in_best_precision(self.denoiser, *inputs)

    def _guide(self, *inputs: Tensor) -> Tensor:
        assert self.guide
        return sampling.in_best_precision(self.guide, *inputs)

    def _base(self, *inputs: Tensor) -> Tensor:
        assert self.base
        return sampling.in_best_precision(self.base, *inputs)

    @torch.no_grad()
    def _generate(
        self,
        networks: Sequence[Network],
        wanted: Sequence[tuple[int, Sequence[str]]],
        negative: list[str],
        batch: int,
        settings: Sampling,
        known: Known | None,
    ) -> Tensor:
        # Kernels round differently at different batch sizes, so a short batch is filled up.
        seeds, tags = zip(*wanted, *[wanted[-1]] * (batch - len(wanted)), strict=True)
        guided = self._guided(networks, tags, negative, settings)

        def denoise(z: Tensor, level: Level) -> Tensor:
            x = guided(z, level)
            return self.codec.clip(known.restored(x) if known else x)

        noise = sampling.seeded_noise(seeds, self.codec.shape(self.resolution), self.device)
        strength = settings.strength or 1
        levels = self.process.sampling_levels(settings.steps, strength)
        resamples = _RESAMPLES if known and known.free is not None else 0
        start = known.x if known and strength < 1 else None
        with self.without_dropout():
            x = sampling.solve(denoise, noise, levels, settings.solver, resamples, start)
        return self.codec.decode(x)[: len(wanted)]

    def _guided(
        self,
        networks: Sequence[Network],
        tags: Sequence[Sequence[str]],
        negative: list[str],
        settings: Sampling,
    ) -> sampling.Denoise:
        routes, found = [self._route(each, negative) for each in tags], None
        for route in dict.fromkeys(routes):
            denoise = self._routed(route, networks, tags, negative, settings)
            if found:
                rows = torch.tensor([each == route for each in routes], device=self.device)
                denoise = guidance.by_row(rows, denoise, found)
            found = denoise
        assert found
        return found

    def _route(self, tags: Sequence[str], negative: Sequence[str]) -> _Route:
        triggers, rest = self._parted(tags)
        places = weighting.tag_weights([*rest, *negative], self.vocabulary)
        if self.config.kept_tags is None or max(places, default=-1) >= self.config.kept_tags:
            return "tuned"
        return "both" if triggers else "base"

    def _routed(
        self,
        route: _Route,
        networks: Sequence[Network],
        tags: Sequence[Sequence[str]],
        negative: list[str],
        settings: Sampling,
    ) -> sampling.Denoise:
        tuned, guide, base = networks
        labels = torch.tensor([conditioning.sampling_labels(settings.view)], device=self.device)

        def given(network: Network, prompts: Sequence[Sequence[str]]) -> sampling.Denoise:
            conditions = self.conditions(prompts, settings.text_encoder)
            return sampling.conditioned(network, self.process, conditions, labels.repeat(len(prompts), 1))

        # A trigger chooses a style. Guidance acts within that style, or it would exaggerate it.
        triggers, rests = zip(*map(self._parted, tags), strict=True)
        network, wanted = (tuned, tags) if route == "tuned" else (base, rests)
        negatives = [[*each, *negative] if route == "tuned" else negative for each in triggers]
        plain = given(network, wanted)
        together, weights = guidance.alone(plain), []
        differs = list(map(self._condition_key, wanted)) != list(map(self._condition_key, negatives))
        if settings.guidance != 1 and differs:
            together = guidance.classifier_free(given(network, [*wanted, *negatives]))
            weights.append(settings.guidance)
        if settings.autoguidance is not None and settings.autoguidance != 1:
            if route == "tuned" and any(triggers) and self.config.guide_follows != "all":  # the guide predates them
                together = guidance.with_difference(together, given(network, rests), given(guide, rests))
            else:
                together = guidance.with_guide(together, given(guide, wanted))
            weights.append(settings.autoguidance)
        if route == "both":
            together = guidance.moved(together, plain := given(tuned, tags))
        return guidance.guided(plain, together, weights, settings.interval) if weights else plain
