"""What an in-betweener trains on: each clip's tokens, computed once, and random spans of them."""

import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from anigen.data.imaging.tensors import to_tensor
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.sampler import Sampler
from anigen.data.store.clips import Table
from anigen.models.export import weights_hash
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import atomic, digest
from anigen.runtime.progress import progress_bar
from anigen.training.batches import Samplers, send
from anigen.video.transformer.config import Config
from anigen.video.vqgan.model import VqganModel


def cached_tokens(dataset: Dataset, tokeniser: VqganModel) -> NDArray[np.uint16]:
    """(drawings, rows, columns), mapped from a file that later runs reuse."""
    with cache.entry("tokens", digest([dataset.contents, dataset.resolution, weights_hash(tokeniser)])) as folder:
        if not (path := folder / "tokens.u16").exists():
            bar = progress_bar("Tokenising", len(dataset), " drawings")
            with bar, atomic(path) as file:
                for pictures, _ in dataset.scan(range(len(dataset))):
                    file.write(tokeniser.encode(to_tensor(pictures)).cpu().numpy().astype("<u2").tobytes())
                    bar.update(len(pictures))
    return np.memmap(path, "<u2", "r", shape=(len(dataset), *tokeniser.token_grid))


def training_clips(dataset: Dataset) -> Table:
    """Those that are not held out, and have had no drawing pruned."""
    if not len(dataset.clips):
        raise UserError(f"{dataset.name} holds no clips. Make them with `python -m data_prep clips`.")
    usable = ~dataset.clips["held_out"]
    usable[dataset.clips["first"].searchsorted(list(dataset.excluded), "right") - 1] = False
    if not usable.any():
        raise UserError(f"Every clip of {dataset.name} is held out or pruned. Make it again with a lower held_out=.")
    return dataset.clips.compress(usable)


@dataclass(frozen=True)
class Windows:
    """Endless batches, which follow from the sampler's seed and start. Each epoch takes one span from every clip."""

    clips: Table
    config: Config
    sampler: Sampler

    def __iter__(self) -> Iterator[dict[str, NDArray[np.int64]]]:
        """Dataset indices of the `keys`, `previous` frames and `targets`, and the counts `elapsed` and `span`."""
        sampler, config = self.sampler, self.config
        for seen, chosen in zip(itertools.count(sampler.start, sampler.batch), sampler, strict=False):
            uniform = np.random.default_rng([sampler.seed, seen, 2]).random((sampler.ranks, len(chosen), 4))
            length, start, offset, backwards = uniform[sampler.rank].T
            clips = self.clips[chosen]
            span = 2 + _below(length, np.minimum(config.frames, clips["frames"] - 2))
            first = clips["first"] + _below(start, clips["frames"] - span)
            elapsed = 1 + _below(offset, np.maximum(1, span - config.unroll))
            steps = elapsed[:, None] + np.arange(-config.previous, config.unroll)
            # Steps outside the span are clipped to its key frames. The loss ignores those past the last one.
            steps = np.column_stack([0 * span, span, steps.clip(0, span[:, None])])
            steps = np.where((backwards < 0.5 * config.reverse)[:, None], span[:, None] - steps, steps)
            keys, previous, targets = np.split(first[:, None] + steps, [2, 2 + config.previous], 1)
            yield {"keys": keys, "previous": previous, "targets": targets, "elapsed": elapsed, "span": span}


@dataclass(frozen=True)
class TokenBatches:
    dataset: Dataset
    clips: Table
    tokeniser: VqganModel
    config: Config

    def open(self, sampler: Samplers, device: torch.device) -> Generator[dict[str, torch.Tensor], None, None]:
        tokens = cached_tokens(self.dataset, self.tokeniser)
        for window in Windows(self.clips, self.config, sampler(len(self.clips))):
            arrays = {name: tokens[each].astype(np.int64) if each.ndim > 1 else each for name, each in window.items()}
            yield {name: send(array, device) for name, array in arrays.items()}


def _below(uniform: NDArray[np.float64], limits: NDArray[np.int64]) -> NDArray[np.int64]:
    return (uniform * limits).astype(np.int64)
