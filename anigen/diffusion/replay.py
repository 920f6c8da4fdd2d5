"""Keeping what a model knew while it is fine-tuned, with nothing of it but its weights.

A frozen copy, the base, draws pictures for the old prompts. For those, the model must predict what the base does.
"""

import copy
import functools
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from anigen.diffusion import captions, conditioning, sampling
from anigen.diffusion.config import WHOLE
from anigen.diffusion.denoiser import Denoiser
from anigen.diffusion.model import DiffusionModel

_PERIOD, _BATCHES = 64, 4  # that many batches are drawn anew, every so many steps
_STEPS = 8  # of the solver. The pictures only say where to compare, so they need not be good.
_MEAN_TAGS = 2
_ON_NEW, _COMBINED = 0.5, 0.5  # shares of the rows, as `lessons` describes
_TAG_RATE = 0.06  # a new tag's weights move by about this much of the old weights' size in a step
_COLOURS = "black", "blonde", "blue", "brown", "green", "grey", "orange", "pink", "purple", "red", "white", "yellow"
# A model of free text has no vocabulary, so these stand in for one.
PHRASES = dict.fromkeys(
    [
        *(f"{colour} {part}" for colour in _COLOURS for part in ("hair", "eyes")),
        *("long hair", "short hair", "twintails", "ponytail", "bangs", "glasses", "hat", "ribbon", "animal ears"),
        *("smile", "open mouth", "closed eyes", "blush", "1girl", "1boy", "school uniform", "dress", "outdoors"),
    ],
    1,
)


class Inputs(NamedTuple):
    """A denoiser's."""

    z: Tensor
    timesteps: Tensor
    prompts: Tensor
    labels: Tensor


class Replay(nn.Module):
    """`counts` are the tags to keep, with their numbers of pictures. With a `trigger`, the empty prompt is kept too."""

    codes: Tensor
    prompts: Tensor
    is_new: Tensor  # for each of a prompt's inputs
    learned: Tensor  # the new tags' weights before the latest step

    def __init__(self, model: DiffusionModel, counts: Mapping[str, int], trigger: Sequence[str], seed: int) -> None:
        super().__init__()
        self.base, self.config = copy.deepcopy(model.denoiser).eval().requires_grad_(False), model.config
        self._tags, self._triggered, self._seed, self._period = list(counts), bool(trigger), seed, -1
        weights = np.sqrt(np.array(list(counts.values())) + 1)  # rare tags are as easily lost as common ones
        self._shares = weights / weights.sum()
        self._new_tags = len(model.vocabulary) - self.config.base_tags
        is_new = [i >= self.config.base_tags or tag in trigger for i, tag in enumerate(model.tags)]
        self.register_buffer("is_new", torch.tensor(is_new or [True] * self.config.text_width), persistent=False)
        self.register_buffer("learned", self._new_weights(self.base).clone())
        for name in ("codes", "prompts"):
            self.register_buffer(name, None, persistent=False)

    def lessons(self, new: Inputs, target: Tensor, old_z: Tensor, batch: Mapping[str, Tensor]) -> tuple[Inputs, Tensor]:
        """The new pictures' inputs and targets, followed by as many rows with old prompts and the base's outputs.

        Some of those rows show the new picture, so that only the prompt can tell the model which answer is wanted.
        With a trigger, some new pictures take old tags, and their targets move as those tags move the base's output.
        """
        on_new, prompts = batch["on_new"], batch["old_prompts"]
        old = Inputs(new.z.where(on_new[..., None, None], old_z), new.timesteps, prompts, new.labels * on_new)
        with torch.no_grad():
            if not self._triggered:
                return _joined(new, old), torch.cat([target, self.base(*old)])
            combined = new._replace(prompts=(new.prompts * self.is_new + prompts).where(batch["combined"], new.prompts))
            kept, moved, unmoved = self.base(*_joined(old, combined, new)).chunk(3)
        return _joined(combined, old), torch.cat([target + moved - unmoved, kept])

    def hasten_new_tags(self, network: Denoiser) -> None:
        """Lengthen their latest step. At the network's rate they stay near zero, and the old prompts change instead."""
        weights, size = self._new_weights(network), self.base.conditioner.first.square().mean().sqrt()
        weights.copy_(self.learned + (_TAG_RATE * size / self.config.lr).clamp(1, 100) * (weights - self.learned))
        self.learned.copy_(weights)

    def _new_weights(self, network: Denoiser) -> Tensor:
        first = network.conditioner.first.detach()
        return first.narrow(1, first.shape[1] - self._new_tags, self._new_tags)

    def sample(self, count: int) -> dict[str, Tensor]:
        """The random part of a step's batch."""
        device = self.codes.device
        rows = torch.randint(len(self.codes), (count,), device=device)
        on_new, combined = torch.rand(2, count, 1, device=device)
        return {
            "old_codes": self.codes.index_select(0, rows),
            "old_prompts": self.prompts.index_select(0, rows),
            "on_new": on_new < _ON_NEW,
            "combined": combined < _COMBINED,
        }

    @torch.no_grad()
    def refresh(self, model: DiffusionModel, step: int, batch: int) -> None:
        """The pictures follow from the seed and the step, so a run that continues draws the same ones."""
        if (period := step // _PERIOD) == self._period:
            return
        rng, count = np.random.default_rng([self._seed, period]), batch * _BATCHES
        prompts = model.conditions([self._prompt(rng) for _ in range(count)])
        labels = prompts.new_tensor([conditioning.sampling_labels(WHOLE)] * count)
        seeds, levels = rng.integers(2**32, size=count).tolist(), model.process.sampling_levels(_STEPS)
        base = functools.partial(sampling.in_best_precision, self.base)

        def draw(rows: slice) -> Tensor:
            denoise = sampling.conditioned(base, model.process, prompts[rows], labels[rows])
            noise = sampling.seeded_noise(seeds[rows], model.codec.shape(model.resolution), model.device)
            return sampling.solve(lambda z, level: model.codec.clip(denoise(z, level)), noise, levels, "dpm++sde")

        codes = torch.cat([draw(slice(at, at + model.max_batch)) for at in range(0, count, model.max_batch)])
        self._period, self.codes, self.prompts = period, codes, prompts

    def _prompt(self, rng: np.random.Generator) -> Sequence[str]:
        count = min(len(self._tags), max(0 if self._triggered else 1, rng.poisson(_MEAN_TAGS)))
        tags = [self._tags[i] for i in rng.choice(len(self._tags), count, False, self._shares)] if count else []
        return [random.Random(rng.random()).choice(captions.wordings(tags))] if self.config.text else tags


def _joined(*batches: Inputs) -> Inputs:
    return Inputs(*map(torch.cat, zip(*batches, strict=True)))
