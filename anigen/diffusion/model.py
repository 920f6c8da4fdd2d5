"""A diffusion model, as it is exported and sampled."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from anigen.data.tags import Vocabulary
from anigen.diffusion import augment, sampling, schedule
from anigen.diffusion.config import Config
from anigen.diffusion.denoiser import Denoiser
from anigen.training import hardware
from anigen.training.model import Model, to_uint8
from anigen.workers import chunks

_BULK_PIXELS = {"cpu": 2**15, "cuda": 2**19, "mps": 2**17}  # in one batch, when `batch` is None
# The λ at which sampling starts. Below the second, dividing by α turns an ε-model's errors into noise.
_LOWEST, _EPSILON_LOWEST = -12, -5.1


class DiffusionModel(Model):
    family = "diffusion"
    Sampling = sampling.Sampling
    unguided: Mapping[str, Any] = {"guidance": 1}  # type: ignore[misc]
    summary = "A pixel diffusion model of anime pictures, built on diffusers' UNet and trained with anigen."

    def __init__(self, config: Mapping[str, Any], resolution: tuple[int, int], vocabulary: Vocabulary) -> None:
        super().__init__(config, resolution, vocabulary)
        self.settings = Config.parse(config, "model.")
        self.denoiser = Denoiser(self.settings, len(vocabulary))
        self.log_snr = schedule.log_snr(self.settings.shift)

    def adopt(self, other: Model) -> None:
        """New tags start without effect."""
        assert isinstance(other, DiffusionModel)
        weights = other.denoiser.state_dict()
        old, new = other.denoiser.conditioner, self.denoiser.conditioner
        name = "conditioner.net.0.weight"
        columns, labels = torch.zeros_like(self.denoiser.get_parameter(name)), min(old.labels, new.labels)
        columns[:, :labels] = weights[name][:, :labels]
        columns[:, new.labels : new.labels + len(other.vocabulary)] = weights[name][:, old.labels :]
        self.denoiser.load_state_dict(weights | {name: columns})

    def generate(
        self, seeds: Sequence[int], tags: Sequence[Sequence[str]], options: Mapping[str, Any]
    ) -> Iterator[Tensor]:
        settings = sampling.Sampling.parse(options)
        negative = self.vocabulary.parse(settings.negative)
        bulk = max(1, _BULK_PIXELS[self.device.type] // math.prod(self.resolution))
        batch = settings.batch or min(bulk, len(seeds))
        # Python is what limits small batches. A large one gains nothing from a graph, and would pin its memory.
        network = self._replayed if self.device.type == "cuda" and settings.batch else self._network
        return (
            self._generate(network, part, negative, batch, settings)
            for part in chunks(zip(seeds, tags, strict=True), batch)
        )

    def _network(self, *inputs: Tensor) -> Tensor:
        z, level, tags = inputs
        with hardware.autocast(self.device, hardware.best_precision(self.device)):
            output: Tensor = self.denoiser(z, level, tags, z.new_zeros(len(z), augment.LABELS))
        return output

    @torch.no_grad()
    def _generate(
        self,
        network: Callable[[Tensor, Tensor, Tensor], Tensor],
        wanted: list[tuple[int, Sequence[str]]],
        negative: list[str],
        batch: int,
        settings: sampling.Sampling,
    ) -> Tensor:
        # Kernels round differently at different batch sizes, so a short batch is filled up.
        seeds, tags = zip(*wanted, *wanted[-1:] * (batch - len(wanted)), strict=True)
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        conditions = torch.from_numpy(self.vocabulary.encode([*tags, *[negative] * batch])).float()
        guided = settings.guidance != 1 and not torch.equal(*conditions.chunk(2))
        conditions = conditions.to(self.device)

        lowest = _EPSILON_LOWEST if self.settings.prediction == "epsilon" else _LOWEST
        levels = schedule.sampling_levels(settings.steps, int((self.log_snr >= lowest).sum()) - 1)
        log_snr = self.log_snr[levels]
        alphas, sigmas = schedule.alpha_sigma(log_snr)

        def noise() -> Tensor:
            shape = 3, self.resolution[1], self.resolution[0]
            return torch.stack([torch.randn(shape, generator=each) for each in generators]).to(self.device)

        def denoise(z: Tensor, i: int) -> Tensor:
            alpha, sigma = alphas[i].item(), sigmas[i].item()
            passes = 2 if guided and settings.interval[0] <= sigma / alpha <= settings.interval[1] else 1
            z = z.repeat(passes, 1, 1, 1)
            output = network(z, z.new_full((len(z),), levels[i]), conditions[: len(z)])
            x = schedule.denoised(self.settings.prediction, output, z, alpha, sigma)
            return x[batch:].lerp(x[:batch], settings.guidance) if passes == 2 else x  # Ho and Salimans 2022

        with self.without_dropout():
            return to_uint8(sampling.solve(denoise, noise, log_snr, settings.solver))[: len(wanted)]
