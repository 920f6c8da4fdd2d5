"""Samples an anigen diffusion model with diffusers alone.

With a CPU generator for each picture, it draws what anigen draws from their seeds.
"""

import inspect
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import DiffusionPipeline, ImagePipelineOutput
from diffusers.utils.torch_utils import randn_tensor

from .enlarging import enlarged


class AnigenPipeline(DiffusionPipeline):  # type: ignore[misc]
    """`guide` is an early snapshot of the UNet, and `base` the UNet from before a trigger was taught.

    `vae` is the autoencoder of a model that works in latents.
    """

    def __init__(
        self,
        unet: Any,
        conditioner: Any,
        scheduler: Any,
        text_encoder: Any = None,
        tokenizer: Any = None,
        guide: Any = None,
        vae: Any = None,
        base: Any = None,
    ) -> None:
        super().__init__()
        self.register_modules(unet=unet, conditioner=conditioner, scheduler=scheduler, guide=guide, vae=vae)
        self.register_modules(text_encoder=text_encoder, tokenizer=tokenizer, base=base)

    _optional_components = ("text_encoder", "tokenizer", "guide", "vae", "base")

    @torch.no_grad()
    def __call__(
        self,
        prompt: str | list[str] = "",
        negative_prompt: str = "",
        num_images_per_prompt: int = 1,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        generator: torch.Generator | list[torch.Generator] | None = None,
        output_type: str = "pil",
        autoguidance_scale: float | None = None,
        guidance_interval: tuple[float, float] | None = None,
    ) -> Any:
        """What is left out is the model's own default, in `conditioner.config.sampling`. A scale of 1 is none."""
        given: dict[str, Any] = {"steps": num_inference_steps, "guidance": guidance_scale}
        given |= {"autoguidance": autoguidance_scale, "interval": guidance_interval}
        config = self.conditioner.config
        options = config.sampling | {name: value for name, value in given.items() if value is not None}
        if self.guide is None and autoguidance_scale not in (None, 1):
            raise ValueError("autoguidance_scale needs a guide, and this pipeline has none.")
        prompts = [
            each for each in ([prompt] if isinstance(prompt, str) else prompt) for _ in range(num_images_per_prompt)
        ]
        routes = [self._route(each, negative_prompt) for each in prompts]
        groups = {route: [i for i, each in enumerate(routes) if each == route] for route in routes}
        plans = [
            self._plan(route, [prompts[i] for i in rows], negative_prompt, options) for route, rows in groups.items()
        ]

        levels, solver = self._solver(options["steps"])
        noisy = {"generator": generator} if "generator" in inspect.signature(solver.step).parameters else {}
        z = randn_tensor((len(prompts), *config.shape), generator, self.device)
        for (level, signal), timestep in zip(self.progress_bar(levels), solver.timesteps, strict=True):
            x, guided = (
                torch.empty_like(z),
                options["interval"][0] <= math.sqrt(1 / signal - 1) <= options["interval"][1],
            )
            for rows, plan in zip(groups.values(), plans, strict=True):
                terms: list[Any] = plan if guided else [(1, *plan[0][1:])]
                parts = [weight * self._denoised(z[rows], level, signal, *given) for weight, *given in terms]
                x[rows] = torch.stack(parts).sum(0)
            # Clipping here, and not in the solver, keeps guidance from fading colours.
            z = solver.step(x.clamp(-1, 1) if self.vae is None else x, timestep, z, **noisy).prev_sample
        if self.vae is not None:
            mean, spread = (z.new_tensor(each).view(-1, 1, 1) for each in (config.latent_mean, config.latent_spread))
            z = torch.cat([self.vae.decode(each.to(self.vae.dtype)).sample for each in (z * spread + mean).split(1)])
        pictures = (z.float() / 2 + 0.5).clamp(0, 1).permute(0, 2, 3, 1).cpu().numpy()
        return ImagePipelineOutput(self.numpy_to_pil(pictures) if output_type == "pil" else pictures)

    def _route(self, prompt: str, negative: str) -> str:
        """Which networks draw it: the trained one, the base, or the trained one with the base's guidance."""
        (triggers, rest), config = self._parted(prompt), self.conditioner.config
        if self.base is None or set(self._parts(f"{rest}, {negative}")) & set(config.tags[config.kept_tags :]):
            return "tuned"
        return "both" if triggers else "base"

    def _plan(self, route: str, prompts: list[str], negative: str, options: dict[str, Any]) -> list[tuple[Any, ...]]:
        """The predictions to add up, each with its weight, inputs and network. The first is the unguided one."""
        # A trigger chooses a style. Guidance acts within that style, or it would exaggerate it.
        triggers, rests = zip(*map(self._parted, prompts), strict=True)
        plain = tuple(prompts), "base" if route == "base" else "unet"
        if route == "tuned":
            better, worse = plain, (tuple(f"{each}, {negative}" for each in triggers), "unet")
        else:
            better, worse = plain if route == "base" else (rests, "base"), ((negative,) * len(prompts), "base")
        pairs = [(options["guidance"], better, worse)]
        if self.guide is not None:
            known = better if self.conditioner.config.guide_knows_triggers or not any(triggers) else (rests, better[1])
            pairs.append((options["autoguidance"], known, (known[0], "guide")))
        weights = Counter({plain: 1})
        for scale, good, bad in pairs:
            if scale != 1 and (good[1] != bad[1] or not torch.equal(self._inputs(good[0]), self._inputs(bad[0]))):
                weights.update({good: scale - 1, bad: 1 - scale})
        return [(weight, self._inputs(texts), network) for (texts, network), weight in weights.items()]

    def _solver(self, steps: int) -> tuple[list[tuple[int, float]], Any]:
        """Evenly spaced timesteps, each with its α², and a scheduler like ours whose whole schedule is just those."""
        signal = (1 - torch.tensor(self.scheduler.config.trained_betas, dtype=torch.float64)).cumprod(0)
        if not 1 <= steps <= len(signal):
            raise ValueError(f"num_inference_steps={steps} must be from 1 to {len(signal)}.")
        count = max(int((signal.logit() >= self.conditioner.config.sampling["lowest_log_snr"]).sum()), steps)
        levels = [count * step // steps - 1 for step in range(1, steps + 1)]
        signal = signal[levels]
        solver = type(self.scheduler).from_config(
            self.scheduler.config,
            num_train_timesteps=steps,
            trained_betas=(1 - signal / F.pad(signal[:-1], (1, 0), value=1)).tolist(),
            prediction_type="sample",
            timestep_spacing="trailing",
        )
        solver.set_timesteps(steps)
        return list(zip(levels, signal.tolist(), strict=True))[::-1], solver

    def _denoised(self, z: torch.Tensor, level: int, signal: float, inputs: torch.Tensor, name: str) -> torch.Tensor:
        output, alpha, sigma = self._output(z, level, signal, inputs, name), math.sqrt(signal), math.sqrt(1 - signal)
        if self.scheduler.config.prediction_type == "epsilon":
            return (z - sigma * output) / alpha
        return alpha * z - sigma * output

    def _output(self, z: torch.Tensor, level: int, signal: float, inputs: torch.Tensor, name: str) -> torch.Tensor:
        timestep = torch.tensor([level], device=z.device)

        def network(z: torch.Tensor, log_snr: float, stages: list[Any]) -> torch.Tensor:
            if not stages:
                unet, patch = getattr(self, name), self.conditioner.config.patch
                return _predict(unet, patch, z, timestep, self.conditioner(inputs, name))
            *coarser, last = stages
            output, hints = enlarged(
                lambda small: network(small, log_snr + 2 * math.log(last.ratio), coarser),
                z,
                z.new_tensor([log_snr]),
                last.ratio,
                last.spread.view(-1, 1, 1),
                self.scheduler.config.prediction_type.removesuffix("_prediction"),
            )
            return output + _predict(last.unet, last.patch, hints, timestep, last.net(inputs))

        return network(z, math.log(signal / (1 - signal)), list(self.conditioner.stages[name]))

    def _parted(self, prompt: str) -> tuple[str, str]:
        """A prompt's triggers, and the rest of it."""
        edges = (r"(?<!\w)", r"(?!\w)") if self.text_encoder else ("(?:^|(?<=, ))", "(?=,|$)")
        rest, found = ", ".join(self._parts(prompt)), []
        for trigger in self.conditioner.config.triggers:
            rest, count = re.subn(re.escape(trigger).join(edges), "", rest)
            found += [trigger] * bool(count)
        return ", ".join(found), rest

    def _parts(self, prompt: str) -> list[str]:
        parts = [" ".join(part.lower().split()) for part in prompt.split(",") if part.strip()]
        as_typed = parts if self.text_encoder else self.conditioner.config.tags
        return [part if part in as_typed else part.replace("_", " ") for part in parts]

    def _inputs(self, prompts: Sequence[str]) -> torch.Tensor:
        rows = {prompt: self._input(self._parts(prompt)) for prompt in set(prompts)}
        return torch.stack([rows[prompt] for prompt in prompts])

    def _input(self, parts: list[str]) -> torch.Tensor:
        row: torch.Tensor = torch.zeros_like(self.conditioner.mean)
        if parts and self.text_encoder:
            length = self.text_encoder.config.max_position_embeddings
            tokens = self.tokenizer(
                ", ".join(parts), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
            )
            return torch.sub(
                self.text_encoder(tokens.input_ids.to(self.device)).pooler_output[0], self.conditioner.mean
            )
        tags = self.conditioner.config.tags
        for part in parts:
            if part not in tags:
                raise ValueError(f'Unknown tag "{part}". pipeline.conditioner.config.tags lists those that it knows.')
            row[tags.index(part)] = 1
        return row


def _predict(unet: Any, patch: int, z: torch.Tensor, level: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
    (height, width), config = z.shape[2:], unet.config
    multiple = patch * 2 ** (len(config.block_out_channels) - 1)
    patches = F.pixel_unshuffle(F.pad(z, (0, -width % multiple, 0, -height % multiple)), patch).to(condition.dtype)
    if config.class_embed_type:
        output = unet(patches, level, None, class_labels=condition).sample
    else:
        output = unet(patches, level, condition.unflatten(1, (-1, config.cross_attention_dim))).sample
    return F.pixel_shuffle(output, patch)[:, :, :height, :width].float()
