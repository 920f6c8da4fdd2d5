"""The LightningModule that runs any recipe: it feeds batches to the fast steps, and keeps the clock."""

import collections
import contextlib
import copy
import itertools
import logging
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray

from anigen.data.loading.sampler import Sampler
from anigen.data.store.exclusions import Round, keys_of
from anigen.models.base import Model
from anigen.runtime import devices
from anigen.runtime.errors import UserError
from anigen.training.checkpoint import Progress
from anigen.training.clock import Clock
from anigen.training.previews import Previews, with_prompts
from anigen.training.recipe import Recipe, Shardable
from anigen.training.step import fast_step, sharding, tracing
from anigen.training.step.fast_step import Batch, FastStep, StepState

log = logging.getLogger(__name__)

_STEPS_AHEAD = 2  # of the card: enough to keep it busy, and few enough for the clock to be true


class TrainingLoop(pl.LightningModule):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.recipe, self.settings, self.dataset = recipe, recipe.settings, recipe.dataset
        self.batch_size = recipe.batch_size
        self.clock = Clock(self.settings.kimg, self.settings.minutes)
        self.steps: list[FastStep] = []
        self.rounds: list[Round] = []  # of pruning within the run
        self.pruned_at = 0  # images
        self._whole: list[Model] = []  # when sharded, the sampled model on the CPU; a list hides it from torch
        self._saved_steps: Sequence[StepState] = ()
        self._batches: Generator[Batch, None, None] | None = None
        self._next: Batch | None = None  # read, and not yet trained on
        self._running: collections.deque[torch.cuda.Event] = collections.deque()
        self._fast_paths = contextlib.ExitStack()

    @property
    def steps_taken(self) -> int:
        return self.clock.images // self.batch_size

    @property
    def sampled(self) -> Model:
        """The model that previews and exports show."""
        return self._whole[0] if self._whole else self.recipe.averaged

    def previews(self) -> Previews:
        return with_prompts(self.recipe.previews(self.sampled, self.steps_taken), self.settings.previews)

    def configure_model(self) -> None:
        """Lightning calls this once the ranks have met, and before it moves anything to the device."""
        if self.recipe.mode.sharded and isinstance(self.recipe, Shardable):
            self._whole = [copy.deepcopy(self.recipe.averaged)] if self.trainer.is_global_zero else []
            for network, blocks in self.recipe.shards():
                sharding.shard(network, blocks, self.trainer.strategy.root_device)

    def progress(self) -> Progress:
        """All ranks call it, since it gathers what is sharded."""
        weights = sharding.gathered(self.recipe.state_dict())
        if self._whole:
            prefix = next(f"{name}." for name, module in self.recipe.named_modules() if module is self.recipe.averaged)
            self.sampled.load_state_dict({name: weights[prefix + name] for name in self.sampled.state_dict()})
        return {
            "weights": weights,
            "steps": sharding.gathered([step.state_dict() for step in self.steps]),
            "images": self.clock.images,
            "seconds": self.clock.seconds,
            "rounds": [each.model_dump() for each in self.rounds],
            "pruned_at": self.pruned_at,
        }

    def restore(self, progress: Progress) -> None:
        self.recipe.load_state_dict(progress["weights"])
        self._saved_steps = progress["steps"]
        self.clock.images, self.clock.seconds = progress["images"], progress["seconds"]
        self.rounds, self.pruned_at = list(map(Round.parse, progress.get("rounds", ()))), progress.get("pruned_at", 0)
        self.dataset.exclude(keys_of(self.rounds))

    def configure_optimizers(self) -> None:
        """The fast step owns them."""

    def prune(self, latest: Round) -> None:
        """Leave these samples out from the next step on. Batches that were read ahead are dropped."""
        self.rounds.append(latest)
        self.pruned_at = self.clock.images
        self.dataset.exclude(latest.samples)
        self._close_batches()

    def train_dataloader(self) -> Iterator[int]:
        """Lightning needs an iterable. The step fetches its own batch: Lightning would read past a pruning round."""
        self._fast_paths.enter_context(devices.fast_paths(self.device, self.settings.trainer.memory_gb))
        return itertools.count()

    def _sampler(self, size: int, weights: NDArray[np.float64] | None = None) -> Sampler:
        ranks = self.global_rank, self.trainer.world_size
        return Sampler(size, self.batch_size, self.settings.seed, self.clock.images, *ranks, weights)

    def close(self) -> None:
        """Stop the loader's workers, and put the device's settings back."""
        self._close_batches()
        self._fast_paths.close()

    def _close_batches(self) -> None:
        if self._batches:
            self._batches.close()
        self._batches = self._next = None

    def ready(self) -> Batch:
        """The batch of the next step. The first call starts the loader, and compiles and records the steps."""
        self._batches = self._batches or self.recipe.batch_source().open(self._sampler, self.device)
        self._next = self._next or next(self._batches)
        if not self.steps:
            self._prepare(self._next)
        return self._next

    def training_step(self, _: int) -> None:
        starting = not self._batches
        batch, self._next = self.ready(), None
        if starting:
            self.clock.resume()
        due = [step for step in self.steps if self.steps_taken % step.phase.every == 0]
        for step, inputs in zip(due, self._inputs(batch, due), strict=True):
            step(inputs)
        if self.device.type == "cuda":
            self._running.append(torch.cuda.current_stream().record_event())
            if len(self._running) > _STEPS_AHEAD:
                self._running.popleft().synchronize()
        self.clock.advance(self.batch_size)

    def _inputs(self, batch: Batch, steps: Sequence[FastStep]) -> list[Batch]:
        self.recipe.schedule(self.steps_taken + 1)
        shared, own = np.random.SeedSequence([self.settings.seed, self.clock.images]).generate_state(2).tolist()
        self._seed(shared)
        ranks, rank = self.trainer.world_size, self.global_rank
        noise = [self.recipe.sample_noise(self.batch_size, step.phase.name) for step in steps]
        self._seed(own + rank)  # for dropout
        return [batch | {name: rows.chunk(ranks)[rank] for name, rows in each.items()} for each in noise]

    def _seed(self, seed: int) -> None:
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.get_device_module(self.device).manual_seed(seed)

    def _prepare(self, example: Batch) -> None:
        if self.recipe.mode.compiled:
            log.info("Compiling the step. That takes a few minutes once, and is cached for later runs.")
        try:
            self.steps = self._prepared_steps(example)
        except tracing.compiler_error() as error:
            failure = f"Compiling failed ({' '.join(str(error).strip().splitlines()[:1])})."
            if self.settings.trainer.compile:
                raise UserError(f"{failure} Set trainer.compile=false.") from error
            self.recipe.mode = replace(self.recipe.mode, compiled=False)
            log.warning(f"{failure} Training with: {self.recipe.mode}.")
            self.steps = self._prepared_steps(example)
        self._saved_steps = ()
        devices.synchronize(self.device)

    def _prepared_steps(self, example: Batch) -> list[FastStep]:
        mode = self.recipe.mode
        steps = [(sharding.ShardedStep if mode.sharded else FastStep)(phase, mode) for phase in self.recipe.phases()]
        for step, saved in zip(steps, self._saved_steps, strict=False):
            step.load_state_dict(saved)
        fast_step.prepare(steps, self._inputs(example, steps))
        return steps
