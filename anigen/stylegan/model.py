"""A StyleGAN, as it is exported and sampled."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from anigen.data.imaging.tensors import to_uint8
from anigen.data.metadata.tags import Vocabulary
from anigen.models.base import Model
from anigen.models.capabilities import Discriminate, Figure
from anigen.models.pictures import PictureModel, Prompts
from anigen.models.seeds import Seeds
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest
from anigen.runtime.settings import Settings, Values
from anigen.stylegan import edits, figures, growing, stored
from anigen.stylegan.config import Architecture, Sampling
from anigen.stylegan.discriminator import Discriminator
from anigen.stylegan.features import DiscriminatorFeatures, ProjectedFeatures
from anigen.stylegan.generator import Generator
from anigen.stylegan.projected import ProjectedDiscriminator
from anigen.stylegan.viewing import Viewer
from anigen.training import locations
from anigen.training.run import Run

_PROBES = 256  # latents whose mean style is the centre for a prompt
NO_DISCRIMINATOR = "its file held none, or one that anigen cannot run"


class StyleGanModel(PictureModel):
    """The averaged generator. The discriminators are kept with it, so that any export can be fine-tuned."""

    family = "stylegan"
    config_class = Architecture
    sampling_class = Sampling
    config: Architecture
    unguided: ClassVar[Mapping[str, object]] = {"truncation": 1}
    formats: ClassVar[Sequence[str]] = ("onnx",)
    summary = "A StyleGAN2 for anigen: the generator, and its discriminator where there is one."

    def __init__(self, config: Architecture, resolution: tuple[int, int], vocabulary: Vocabulary) -> None:
        super().__init__(config, resolution, vocabulary)
        networks = self.config, resolution, len(vocabulary)
        self.generator = Generator(*networks)
        self.discriminator = Discriminator(*networks) if self.config.d_widths else None
        channels, width = self.config.backbone_widths, self.config.head_width
        self.projected = ProjectedDiscriminator(channels, width, len(vocabulary)) if channels else None

    def initialise_from(self, parent: Model) -> None:
        """New levels and new tags start without effect. A discriminator that the parent lacks starts anew."""
        assert isinstance(parent, StyleGanModel)
        growing.inherit_generator(self.generator, parent.generator)
        if self.discriminator and parent.discriminator:
            growing.inherit_discriminator(self.discriminator, parent.discriminator)
        if self.projected and parent.projected:
            growing.inherit_projected(self.projected, parent.projected)

    def generate(
        self, seeds: Sequence[int], tags: Sequence[Sequence[str]], options: Mapping[str, object]
    ) -> Iterator[Tensor]:
        settings = Sampling.parse(options)
        if settings.is_figure:
            raise UserError("A sweep, mix= or video= makes one figure, not a picture for each seed: use `figure`.")
        (psi,), styler, edit = settings.truncation, self.styler(settings), self.edit(settings)
        styles = (styler(seed, own, psi) for seed, own in zip(seeds, tags, strict=True))
        return self.render(map(edit, styles), settings.batch)

    def figure(self, prompt: Prompts = "", seeds: Seeds | None = None, **options: Any) -> Figure | None:
        numbers, tags = self.inputs(prompt, seeds, options)
        settings = Sampling.parse(options)
        if not settings.is_figure and settings.latent is None:
            return None
        if not isinstance(prompt, str):
            raise UserError("A figure takes one prompt=, not a list.")
        return figures.compose(self, tags[0], numbers, settings)

    def count_latents(self, options: Mapping[str, object]) -> int | None:
        rows = self._given_rows(Sampling.parse(options))
        return None if rows is None else len(rows)

    def styler(self, settings: Sampling) -> Callable[[int, Sequence[str], float], Tensor]:
        """`styles`, or its equivalent for the z, w or latent in `settings`. A seed then numbers a row of z or w."""
        if settings.latent is not None:
            projected = stored.load(settings.latent, self, "latent").styles
            return lambda *_: projected
        if (rows := self._given_rows(settings)) is None:
            return self.styles

        def styles(row: int, tags: Sequence[str], truncation: float) -> Tensor:
            if row >= len(rows):
                raise UserError(f"There is no row {row} of {'w' if settings.z is None else 'z'}=. Give more rows.")
            given = rows[row].to(self.device)
            return self._truncated(given if settings.z is None else self._mapped(given[None], tags), tags, truncation)

        return styles

    def _given_rows(self, settings: Sampling) -> Tensor | None:
        """z as (N, z_dim), or w as (N, w_dim) or (N, styles, w_dim)."""
        name, given = ("w", settings.w) if settings.z is None else ("z", settings.z)
        if given is None:
            return None
        width = self.config.z_dim if name == "z" else self.config.w_dim
        shapes = [(width,), *[(self.generator.styles, width)] * (name == "w")]
        wanted = " or ".join(f"(N, {', '.join(map(str, shape))})" for shape in shapes)
        try:
            rows = given.detach() if isinstance(given, Tensor) else torch.from_numpy(np.array(given, np.float32))
        except (TypeError, ValueError):
            raise UserError(f"{name}= takes an array or a tensor of numbers, {wanted}.") from None
        rows = (rows[None] if rows.ndim == 1 else rows).float()
        if rows.shape[1:] not in shapes or not len(rows):
            raise UserError(f"{name}= has the shape {tuple(rows.shape)}, and this model takes {wanted}.")
        if not rows.isfinite().all():
            raise UserError(f"{name}= holds numbers that are not finite.")
        return rows

    def edit(self, settings: Sampling) -> edits.Edit:
        if not settings.edit:
            return edits.Edit([])
        layers = figures.chosen_layers(settings.layers, self.generator.styles)
        return edits.parse(self, self.generator, settings.edit, layers)

    def recorded(self, options: Mapping[str, object]) -> Values:
        """With a digest of the styles that are given or added, since a file can change and keep its name."""
        settings, recorded = Sampling.parse(options), super().recorded(options)
        moved = (edit := self.edit(settings)).shift
        if settings.latent is not None:
            moved = moved + stored.load(settings.latent, self, "latent").styles
        if moved.ndim:
            adaptations = [each.tolist() for part in edit.parts for each in part.adaptation or ()]
            recorded["shift"] = digest(moved.tolist() + adaptations)
        if (rows := self._given_rows(settings)) is not None:
            name = "w" if settings.z is None else "z"
            recorded["latents"] = f"{name}:{hashlib.sha256(rows.cpu().numpy().tobytes()).hexdigest()[:16]}"
        return recorded

    def discriminator_features(self, reals: Tensor) -> Discriminate:
        if self.projected and not self.discriminator:
            viewer = Viewer(self._backbone_place(), self.config, self.resolution).to(self.device)
            return ProjectedFeatures(viewer, self.projected, reals, self.device)
        if not self.discriminator:
            raise UserError(
                f"This import has no discriminator to rank with: {NO_DISCRIMINATOR}. Name another StyleGAN in run=."
            )
        return DiscriminatorFeatures(self.discriminator, reals, self.device)

    def _backbone_place(self) -> str:
        """Of a backbone's folder, an export holds only the name. Its run knows where it is."""
        recorded = Run(self.home).recorded() if self.file else None
        place: str = locations.relocated(recorded, self.home)["model"].get("backbone", "") if recorded else ""
        return place if Path(place).name == self.config.backbone else self.config.backbone

    def portable(self, kind: str, options: Mapping[str, object]) -> dict[str, bytes]:
        from anigen.stylegan.to_onnx import to_onnx

        Settings.parse(options)
        return {"": to_onnx(self)}

    def is_export(self, kind: str, path: Path) -> bool:
        from anigen.stylegan.to_onnx import is_our_onnx

        return is_our_onnx(path)

    def latent(self, seed: int, count: int = 1) -> Tensor:
        """(count, z_dim), drawn as NVIDIA's tools draw it, so that an imported model keeps its seeds."""
        z = np.random.RandomState(seed).randn(count, self.config.z_dim)
        return torch.from_numpy(z).float().to(self.device)

    def styles(self, seed: int, tags: Sequence[str] = (), truncation: float = 1) -> Tensor:
        """One picture's styles, (styles, w_dim)."""
        return self._truncated(self._mapped(self.latent(seed), tags), tags, truncation)

    def _multi_hot(self, tags: Sequence[str]) -> Tensor:
        return torch.from_numpy(self.vocabulary.encode([tags])).float().to(self.device)

    @torch.no_grad()
    def _mapped(self, z: Tensor, tags: Sequence[str]) -> Tensor:
        row = self._multi_hot(tags)
        if self.vocabulary and self.provenance.imported and not row.any():
            raise UserError(f'This model draws only its classes. Name one, as in prompt="{self.tags[0]}".')
        w: Tensor = self.generator.mapping(z, row)
        return w

    @torch.no_grad()
    def _truncated(self, w: Tensor, tags: Sequence[str], truncation: float) -> Tensor:
        if truncation != 1:
            w = self.centre(self._multi_hot(tags)).lerp(w, truncation)
        return w.expand(self.generator.styles, -1)

    @torch.no_grad()
    def random_styles(self, count: int, tags: Sequence[str] = ()) -> Tensor:
        """(count, styles, w_dim), from torch's generator."""
        rows = self._multi_hot(tags).expand(count, -1)
        w: Tensor = self.generator.mapping(torch.randn(count, self.config.z_dim, device=self.device), rows)
        return w[:, None].expand(-1, self.generator.styles, -1)

    def centre(self, tags: Tensor) -> Tensor:
        """The styles to truncate towards, (B, w_dim). The mean over all tags would wash a prompt out."""
        if not self.vocabulary:
            return self.generator.w_avg[None]
        z = self.latent(0, _PROBES).repeat(tags.shape[0], 1)
        w: Tensor = self.generator.mapping(z, tags[:, None].expand(-1, _PROBES, -1).flatten(0, 1))
        return w.reshape(-1, _PROBES, w.shape[1]).mean(1)

    @torch.no_grad()
    def render(self, styles: Iterable[Tensor], batch: int | None = None) -> Iterator[Tensor]:
        """Batches of uint8 pictures, one for each of `styles`."""
        batch = batch or self.max_batch
        for part in itertools.batched(styles, batch):
            # Kernels round differently at different batch sizes, so a short batch is filled up.
            yield to_uint8(self.generator(torch.stack([*part, *part[-1:] * (batch - len(part))])))[: len(part)]
