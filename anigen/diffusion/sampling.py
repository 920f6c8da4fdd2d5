"""The sampling options, and the way from noise to a picture through diffusers' solvers."""

from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, UniPCMultistepScheduler
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from anigen.settings import Settings

# Each is given x̂, already clipped, so the noise that it infers always agrees with it.
SOLVERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "dpm++": (DPMSolverMultistepScheduler, {}),
    "dpm++sde": (DPMSolverMultistepScheduler, {"algorithm_type": "sde-dpmsolver++"}),
    "unipc": (UniPCMultistepScheduler, {}),
    "ddim": (DDIMScheduler, {"clip_sample": False}),
}


class Sampling(Settings):
    """conf/sample.yaml describes each option."""

    negative: str = ""
    steps: int = Field(20, ge=1, le=1000)
    solver: Literal["dpm++sde", "dpm++", "unipc", "ddim"] = "dpm++sde"
    guidance: NonNegativeFloat = 2.5
    interval: tuple[NonNegativeFloat, NonNegativeFloat] = (0.3, 1000)
    batch: PositiveInt | None = 4

    @model_validator(mode="after")
    def _check_interval(self) -> Self:
        if self.interval[0] >= self.interval[1]:
            raise ValueError(f"interval={list(self.interval)} must rise, such as [0.3,5]")
        return self


def solve(
    denoise: Callable[[Tensor, int], Tensor], noise: Callable[[], Tensor], log_snr: Tensor, solver: str
) -> Tensor:
    """Integrate through the rising `log_snr` and on to a clean picture. `denoise(z, i)` is x̂ at `log_snr[i]`."""
    # The solver's whole schedule is just these levels, so every solver steps through exactly them.
    signal = log_snr.flip(0).sigmoid()
    betas = 1 - signal / torch.cat([signal.new_ones(1), signal[:-1]])
    kind, options = SOLVERS[solver]
    scheduler = kind(
        len(betas),
        trained_betas=betas.tolist(),
        prediction_type="sample",
        timestep_spacing="trailing",
        **options,
    )
    scheduler.set_timesteps(len(betas))
    z = noise()
    for i, timestep in enumerate(scheduler.timesteps):
        fresh = {"variance_noise": noise()} if solver.endswith("sde") else {}
        z = scheduler.step(denoise(z, i).clamp(-1, 1), timestep, z, **fresh).prev_sample
    return z
