"""From noise to a clean sample, through diffusers' solvers."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, UniPCMultistepScheduler
from torch import Tensor

from anigen.diffusion.backbone import Network
from anigen.diffusion.codec import Shape
from anigen.diffusion.process import Level, NoiseProcess, betas
from anigen.runtime import devices

Denoise = Callable[[Tensor, Level], Tensor]  # x̂, from z at a level

# None of them clips. The caller clips x̂, so that the noise which a solver infers from it agrees with it.
SOLVERS = {
    "dpm++": functools.partial(DPMSolverMultistepScheduler),
    "dpm++sde": functools.partial(DPMSolverMultistepScheduler, algorithm_type="sde-dpmsolver++"),
    "unipc": functools.partial(UniPCMultistepScheduler),
    "ddim": functools.partial(DDIMScheduler, clip_sample=False),
}


def in_best_precision(network: Network, *inputs: Tensor) -> Tensor:
    with devices.autocast(device := inputs[0].device, devices.best_precision(device)):
        return network(*inputs)


def conditioned(network: Network, process: NoiseProcess, prompts: Tensor, labels: Tensor) -> Denoise:
    """The network's x̂, given a prompt and labels for each sample."""

    def denoise(z: Tensor, level: Level) -> Tensor:
        return process.denoised(network(z, z.new_full((len(z),), level.timestep), prompts, labels), z, level)

    return denoise


def seeded_noise(seeds: Sequence[int], shape: Shape, device: torch.device) -> Callable[[], Tensor]:
    """Each call gives new noise, (B, *shape). A row depends only on its seed, on any device."""
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    return lambda: torch.stack([torch.randn(shape, generator=each) for each in generators]).to(device)


def solve(
    denoise: Denoise,
    noise: Callable[[], Tensor],
    levels: Sequence[Level],
    solver: str,
    resamples: int = 0,
    start: Tensor | None = None,
) -> Tensor:
    """Integrate through the levels, noisiest first, and on to a clean sample.

    `resamples` renews half the noise that many times at each level, which lets a repainted region adapt to its
    surroundings (Lugmayr et al. 2022). `start` is a clean sample to add the first noise to (Meng et al. 2022).
    """
    # The solver's whole schedule is just these levels, so every solver steps through exactly them.
    log_snr = torch.tensor([level.log_snr for level in reversed(levels)], dtype=torch.float64)
    scheduler = SOLVERS[solver](
        len(levels), trained_betas=betas(log_snr), prediction_type="sample", timestep_spacing="trailing"
    )
    scheduler.set_timesteps(len(levels))
    z = noise() if start is None else levels[0].alpha * start + levels[0].sigma * noise()
    for level, timestep in zip(levels, scheduler.timesteps, strict=True):
        for _ in range(resamples):
            x = level.alpha * denoise(z, level)
            z = x + (z - x + level.sigma * noise()) / math.sqrt(2)
        fresh = {"variance_noise": noise()} if solver.endswith("sde") else {}
        z = scheduler.step(denoise(z, level), timestep, z, **fresh).prev_sample
    return z
