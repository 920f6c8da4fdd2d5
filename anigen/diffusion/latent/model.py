"""A latent diffusion model, as it is exported and sampled."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, cast

from anigen.diffusion import to_diffusers
from anigen.diffusion.latent.codec import LatentCodec
from anigen.diffusion.latent.config import Config, Sampling
from anigen.diffusion.model import DiffusionModel
from anigen.pretrained.autoencoder import load_network
from anigen.training import locations
from anigen.training.run import Run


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

    @property
    def external_networks(self) -> dict[str, str]:
        return {"autoencoder": self.public_config()["autoencoder"], **super().external_networks}

    def parse_options(self, options: Mapping[str, object]) -> Sampling:
        """It also loads the autoencoder, so that a missing one fails before any work is done."""
        settings = cast(Sampling, super().parse_options(options))
        self.codec.autoencoder(self.device, settings.autoencoder or self._folder_of_run())
        return settings

    def _folder_of_run(self) -> str | None:
        """An export names only the last part of a folder's path, but the run that it lies in knows the rest."""
        if self.codec.located or not self.file or not (recorded := Run(self.home).recorded()):
            return None
        folder = Path(locations.relocated(recorded, self.home)["model"].get("autoencoder", ""))
        return str(folder) if folder.name == self.config.autoencoder and folder.is_dir() else None

    def portable(self, kind: str, options: Mapping[str, object]) -> dict[str, bytes]:
        """A pipeline's folder holds all its networks, the autoencoder included."""
        settings, codec, text = self.parse_options(options), self.codec, None
        if self.config.text:
            text = to_diffusers.Text(self.text_encoder(settings.text_encoder), self.text_mean, self.text_spread)
        network = load_network(codec.source, "autoencoder")
        network.register_to_config(_name_or_path=self.public_config()["autoencoder"])
        latents = to_diffusers.Latents(network, codec.shape(self.resolution), codec.mean, codec.spread)
        return to_diffusers.folder(self.networks, self.process, self.tags, self.resolution, text, self.config, latents)
