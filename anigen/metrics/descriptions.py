"""What `rank` and `find` know of a picture: pooled pretrained features and statistics of its pixels, cached on disk."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anigen.data.imaging.tensors import to_tensor
from anigen.data.loading.dataset import Dataset
from anigen.data.store.database import Database
from anigen.metrics import pixels
from anigen.pretrained.levels import LevelExtractor
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest
from anigen.runtime.progress import progress_bar

_VERSION = 1  # of what is cached: raise it when a description changes
_ROWS = 2048  # at a time


class Description(NamedTuple):
    """Each is (B, its width). All but `whole` and `subject` weigh the picture's centre most."""

    early: Tensor
    middle: Tensor
    last: Tensor
    whole: Tensor  # the middle layer, evenly over the picture
    subject: Tensor
    sharpness: Tensor
    colours: Tensor


class Describer:
    def __init__(self, extractor: str, device: torch.device, batch: int | None = None) -> None:
        self.extractor = LevelExtractor(extractor, device)
        self._batch = batch or self.extractor.batch
        self._widths = [part.shape[1] for part in self._describe(torch.zeros(1, 3, 16, 16, dtype=torch.uint8))]

    def __call__(self, pictures: Tensor) -> Tensor:
        """uint8 (B, 3, H, W) to float16 rows, as they are cached."""
        rows = torch.cat([torch.cat(self._describe(part), 1) for part in pictures.split(self._batch)]).half()
        if not rows.isfinite().all():
            raise UserError(f"The features of extractor={self.extractor.name} are not finite. Try device=cpu.")
        return rows

    def parts(self, rows: Tensor) -> Description:
        return Description(*rows.float().split(self._widths, 1))

    def _describe(self, pictures: Tensor) -> Description:
        found = self.extractor.levels(pictures)
        early, middle, last = (level.flatten(2) @ pixels.centre(*level.shape[2:]) for level in found[:3])
        whole = found.middle.mean((2, 3))
        return Description(
            early, middle, last, whole, found.subject, pixels.sharpness(pictures), pixels.colours(pictures)
        )


class Described:
    """The descriptions of the samples that a dataset keeps.

    They are cached by each picture's bytes, so a dataset that has grown, or a call that was cut short, costs only the
    pictures that are missing.
    """

    def __init__(self, dataset: Dataset, describer: Describer) -> None:
        self.samples, self._describer, extractor = dataset.kept.tolist(), describer, describer.extractor
        self._ids = {i: hashlib.sha256(dataset.picture_bytes(i)).digest()[:16] for i in self.samples}
        key = digest([_VERSION, dataset.name, dataset.resolution, extractor.checksum])
        with cache.entry("descriptions", key) as folder:
            self._path = folder / "descriptions.sqlite"
            with closing(Database(self._path)) as database:
                database.run("CREATE TABLE IF NOT EXISTS pictures (id BLOB PRIMARY KEY, row BLOB)")
                known = {each for (each,) in database.run("SELECT id FROM pictures")}
                self._add(database, dataset, [i for i in self.samples if self._ids[i] not in known])

    def _add(self, database: Database, dataset: Dataset, samples: list[int]) -> None:
        wanted = iter(samples)
        with progress_bar("Describing", len(samples), " pictures") as bar:
            for pictures, read in dataset.scan(samples):
                asked = list(itertools.islice(wanted, len(read)))
                pictures[np.not_equal(asked, read)] = 0  # a failed download is described as blank, and so as junk
                rows = zip(asked, self._describer(to_tensor(pictures)).numpy(), strict=True)
                database.run_many(
                    "REPLACE INTO pictures VALUES (?, ?)", ((self._ids[i], row.tobytes()) for i, row in rows)
                )
                database.commit()
                bar.update(len(read))

    def __getitem__(self, samples: Sequence[int]) -> Description:
        with closing(Database(self._path)) as database:
            rows = bytearray().join(
                database.one("SELECT row FROM pictures WHERE id = ?", self._ids[i]) for i in samples
            )
        return self._describer.parts(torch.frombuffer(rows, dtype=torch.float16).view(len(samples), -1))

    def in_parts(self, samples: Sequence[int]) -> Iterator[Description]:
        return map(self.__getitem__, itertools.batched(samples, _ROWS))
