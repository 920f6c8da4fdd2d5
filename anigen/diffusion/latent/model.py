"""A latent diffusion model, as it is exported and sampled."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from anigen.diffusion.latent.codec import LatentCodec
from anigen.diffusion.latent.config import Config, Sampling
from anigen.diffusion.model import DiffusionModel


class LatentModel(DiffusionModel):
    family = "latent"
    config_class = Config  # type: ignore[assignment]
    sampling_class = Sampling  # type: ignore[assignment]
    config: Config
    codec: LatentCodec
    # The autoencoder bounds its own batches.
    batch_pixels: ClassVar[Mapping[str, int]] = {"cpu": 2**19, "cuda": 2**22, "mps": 2**20}
    summary = "A latent diffusion model of anime pictures, built on diffusers' UNet and trained with anigen."

    def build_codec(self) -> LatentCodec:
        return LatentCodec(self.config)

    def _batches(
        self, seeds: Sequence[int], tags: Sequence[Sequence[str]], options: Mapping[str, object], *rest: Any
    ) -> Iterator[Tensor]:
        return super()._batches(seeds, tags, self._with_autoencoder(options), *rest)

    def _with_autoencoder(self, options: Mapping[str, object]) -> dict[str, object]:
        """Load it, so that a missing one fails before any work is done. Gives the other options."""
        self.codec.autoencoder(self.device, Sampling.parse(options).autoencoder)
        return {name: value for name, value in options.items() if name != "autoencoder"}
