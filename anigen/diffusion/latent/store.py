"""A dataset's latents, encoded once and kept in the user's cache."""

import contextlib
import itertools
import logging
import math
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from anigen.data.imaging.tensors import to_float
from anigen.data.loading.dataset import Dataset, LocalShard, fixed_choice
from anigen.data.store import versions
from anigen.diffusion import augment
from anigen.diffusion.latent.views import Views
from anigen.pretrained.autoencoder import Autoencoder
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest
from anigen.runtime.progress import progress_bar
from anigen.runtime.settings import counted
from anigen.runtime.workers import ordered_map
from anigen.training.batches import send

log = logging.getLogger(__name__)

_FORMAT = 1
_CODES, _SOURCES = "latents.f16", "sources.u32"
_SAVE_SECONDS = 3  # of encoding that a kill can lose
_MEASURED_VALUES = 2**24
_LEAST_SPREAD = 1e-3  # of the widest channel's; a channel that an autoencoder leaves unused holds only rounding

type Encoded = tuple[list[int], list[int], NDArray[np.float16]]  # samples, those that were read for them, and latents


@dataclass(frozen=True)
class Latents:
    """Both arrays are files with a row for each sample. Only the samples that some run has trained on are filled."""

    codes: NDArray[np.float16]  # (samples, views, C, h, w)
    sources: NDArray[np.int64]  # the sample that a row shows, which is another where a picture is unreadable; or -1

    @classmethod
    def of(cls, dataset: Dataset, views: Views, autoencoder: Autoencoder, workers: int = 0) -> Self:
        """Encode the kept samples that the cache lacks. Other processes that want the same ones wait."""
        width, height = (side // autoencoder.factor for side in dataset.resolution)
        shape = len(dataset), len(views), autoencoder.channels, height, width
        key = _FORMAT, _identity(dataset), dataset.resolution, views.digest, autoencoder.encoder_digest
        with cache.entry("latents", digest(key)) as folder:
            _allocate(folder, {_SOURCES: 4 * len(dataset), _CODES: 2 * math.prod(shape)})
            kept = dataset.kept
            if missing := kept[_sources(folder)[kept] < 0].tolist():
                work = f"{counted(len(missing), 'picture')} in {counted(len(views), 'view')}"
                log.info(f"Encoding {work}. Later runs reuse the latents.")
                start = time.perf_counter()
                _write(folder, _encoded(dataset, missing, views, autoencoder, workers))
                log.info(f"Encoded {work} in {time.perf_counter() - start:.1f} s, besides the time spent training.")
            return cls(np.memmap(folder / _CODES, np.float16, "r", shape=shape), _sources(folder))

    def statistics(self, samples: NDArray[np.uint32]) -> tuple[Tensor, Tensor]:
        """Each channel's mean and standard deviation, (C, 1, 1), over the plain views of those samples."""
        some = fixed_choice(samples, _MEASURED_VALUES // self.codes[0, 0].size + 1)
        spread, mean = torch.std_mean(torch.from_numpy(self.codes[some, 0]).float(), (0, 2, 3), correction=0)
        return mean.view(-1, 1, 1), spread.clamp(min=_LEAST_SPREAD * float(spread.max()) or 1).view(-1, 1, 1)


def _identity(dataset: Dataset) -> object:
    """The contents of other tools' shards are hashed only in part, so their files' stamps count too."""
    files = [] if dataset.checked else [shard.path for shard in dataset.shards if isinstance(shard, LocalShard)]
    return dataset.stored_contents, [versions.stamp(path.stat()) for path in files]


def _allocate(folder: Path, sizes: dict[str, int]) -> None:
    """Files of zeros, unless all are there and whole. The first says what the others hold, so it is emptied first."""
    if not all((folder / name).exists() and (folder / name).stat().st_size == size for name, size in sizes.items()):
        for name, size in sizes.items():
            with (folder / name).open("wb") as file:
                file.truncate(size)


def _sources(folder: Path) -> NDArray[np.int64]:
    """The file holds each source plus one, so that its zeros mean rows that are not encoded."""
    return np.fromfile(folder / _SOURCES, np.uint32).astype(np.int64) - 1


def _write(folder: Path, parts: Iterable[Encoded]) -> None:
    """A row counts as encoded only once it is on the disk. Not through a map, where a full disk kills the process."""
    unsaved, saved_at = dict[int, int](), time.monotonic()

    def save(codes: BinaryIO, sources: BinaryIO) -> None:
        codes.flush()
        os.fsync(codes.fileno())
        for sample, source in unsaved.items():
            sources.seek(4 * sample)
            sources.write(np.uint32(source + 1).tobytes())
        sources.flush()
        unsaved.clear()

    try:
        with (folder / _CODES).open("r+b") as codes, (folder / _SOURCES).open("r+b") as sources:
            try:
                for samples, read, latents in parts:
                    for sample, source, row in zip(samples, read, latents, strict=True):
                        codes.seek(sample * row.nbytes)
                        codes.write(row.tobytes())
                        unsaved[sample] = source
                    if time.monotonic() - saved_at > _SAVE_SECONDS:
                        save(codes, sources)
                        saved_at = time.monotonic()
            finally:
                save(codes, sources)
    except OSError as error:
        error.filename = error.filename or str(folder)  # a full disk's error names no file
        raise


def _encoded(
    dataset: Dataset, samples: list[int], views: Views, autoencoder: Autoencoder, workers: int
) -> Iterator[Encoded]:
    """A picture is decoded once for all its views, unless they crop it differently."""
    batch, crops = autoencoder.batch(dataset.resolution), 1 if views.places is None else len(views)
    parts = list(map(list, itertools.batched(samples, batch)))
    jobs = ((part * crops, views.places_of(np.tile(part, crops), np.arange(crops).repeat(len(part)))) for part in parts)
    with (
        contextlib.closing(ordered_map(dataset.read_job, jobs, workers if len(parts) > 8 * workers else 0)) as read,
        progress_bar("Encoding", len(samples), " pictures") as bar,
    ):
        for part, (pictures, sources, _) in zip(parts, read, strict=True):
            x = to_float(send(pictures, autoencoder.device).permute(0, 3, 1, 2)).split(len(part))
            labels = send(views.labels[part], autoencoder.device)
            seen = (_view(x[view % crops], labels[:, view], view >= views.plain) for view in range(len(views)))
            latents = torch.stack(list(map(autoencoder.encode, seen)), 1).half().contiguous().cpu().numpy()
            if not np.isfinite(latents).all():
                raise UserError("The autoencoder gives latents that are not finite. Choose another model.autoencoder=.")
            yield part, sources[: len(part)], latents
            bar.update(len(part))


def _view(x: Tensor, labels: Tensor, warped: bool) -> Tensor:
    x = augment.mirrored(x, labels)
    return augment.warped(x, labels).clamp(-1, 1) if warped else x
