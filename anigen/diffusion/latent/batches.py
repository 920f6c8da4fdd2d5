"""Batches of latents that were encoded beforehand."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from anigen.data.loading import mixing
from anigen.data.loading.dataset import Dataset
from anigen.diffusion.latent.model import LatentModel
from anigen.diffusion.latent.store import Latents
from anigen.diffusion.latent.views import Views
from anigen.runtime.workers import core_count, threaded_map
from anigen.training.batches import Extras, Samplers, send
from anigen.training.settings import Training
from anigen.training.step.fast_step import Batch

type Job = tuple[NDArray[np.int64], NDArray[np.int64]]  # samples, and a view of each


@dataclass(frozen=True)
class LatentBatches:
    """`latents` (B, C, h, w) as the autoencoder gave them, the `labels` of their views, `tags`, and the extras.

    Samples come in the order that pictures would. `calibrate` is given the latents' statistics before the first step.
    """

    dataset: Dataset
    settings: Training
    model: LatentModel
    extras: Extras
    calibrate: Callable[[Tensor, Tensor], None]

    def open(self, sampler: Samplers, device: torch.device) -> Generator[Batch, None, None]:
        dataset, data, model, kept = self.dataset, self.settings.data, self.model, self.dataset.kept
        known = set(filter(model.knows, dataset.index.tag_names))
        chosen = sampler(len(kept), mixing.weights(dataset, known, data.balance))
        views = Views.of(len(dataset), model.config, self.settings)
        spare = 0 if device.type == "cpu" else min(8, core_count() - 1)
        workers = spare if data.workers is None else data.workers
        latents = Latents.of(dataset, views, model.codec.autoencoder(device), workers)
        if not chosen.start:
            self.calibrate(*latents.statistics(kept))
        # The numbers that would place a random crop choose the view, so that a run continues exactly.
        jobs = (
            (kept[order].astype(np.int64), views.choose(np.array(places)[:, 0]))
            for order, places in zip(chosen, chosen.places(), strict=True)
        )
        rows = latents.codes.reshape(-1, *latents.codes.shape[2:])

        def batch(job: Job, codes: Tensor) -> Batch:
            samples = latents.sources[job[0]].tolist()
            tags = model.vocabulary.encode([dataset.index.tags(i) for i in samples])
            arrays = self.extras(samples, views.places_of(*job))
            arrays |= {"tags": tags, "labels": views.labels[job]}
            return {"latents": codes, **{name: send(each, device) for name, each in arrays.items()}}

        if rows.nbytes <= data.cache_gb * 1e9:
            held = torch.from_numpy(np.array(rows)).to(device)
            for job in jobs:
                yield batch(job, held[send(job[0] * len(views) + job[1], device)])
        else:  # `take` waits for the disk outside Python's lock
            for job, codes in threaded_map(lambda job: (job, rows.take(job[0] * len(views) + job[1], 0)), jobs):
                yield batch(job, send(np.asarray(codes), device))
