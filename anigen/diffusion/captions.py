"""Captions for a model that takes free text, and their embeddings, which are computed once.

A picture's tags, or the clauses of its caption, are worded in several ways, so that the model learns a text's meaning
and not its phrasing.
"""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from anigen.data.loading.dataset import Dataset
from anigen.pretrained.text import TextEncoder
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import atomic, digest
from anigen.runtime.progress import progress

WORDINGS = 6
_FRAMES = (
    "a girl with {}",
    "a character with {}",
    "an anime picture of {}",
    "someone who has {}",
    "{}",
    "a face with {}",
)
_BATCH = 64
_MOST_MEASURED = 20_000  # embeddings


def wordings(tags: list[str]) -> list[str]:
    """The caption as it is, then sentences of all or some of its parts. Equal tags give equal texts."""
    rng, texts = random.Random(", ".join(tags)), [", ".join(tags)]
    for i in range(WORDINGS - 1):
        *some, last = (
            rng.sample(tags, len(tags) if i < 2 else rng.randint(1, len(tags) // 2 + i % 2 or 1)) if tags else [""]
        )
        texts.append(last and rng.choice(_FRAMES).format(f"{', '.join(some)} and {last}" if some else last))
    return texts


@dataclass(frozen=True)
class Embeddings:
    table: NDArray[np.float16]  # a row for each distinct text, after one of zeros for no text
    rows: NDArray[np.uint32]  # (samples, WORDINGS)

    @classmethod
    def of(cls, dataset: Dataset, encoder: TextEncoder) -> "Embeddings":
        if not dataset.index.tag_names:
            raise UserError(f"model.text= needs captions or tags, and {dataset.name} has none.")
        with cache.entry("texts", digest([dataset.contents, encoder.checksum, _FRAMES, WORDINGS])) as folder:
            if not (folder / "rows.npy").exists():
                texts = {"": 0}
                worded = (text for i in range(len(dataset)) for text in wordings(dataset.index.tags(i)))
                rows = np.fromiter((texts.setdefault(text, len(texts)) for text in worded), np.uint32)
                with atomic(folder / "table.f16") as file:
                    file.write(bytes(2 * encoder.width))
                    unread = progress(list(texts)[1:], "Reading captions")
                    for part in itertools.batched(unread, _BATCH):
                        file.write(encoder(part).half().numpy().tobytes())
                with atomic(folder / "rows.npy") as file:
                    np.save(file, rows.reshape(-1, WORDINGS))
        table = np.memmap(folder / "table.f16", np.float16, "r").reshape(-1, encoder.width)
        return cls(table, np.load(folder / "rows.npy", mmap_mode="r"))

    def spread(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The texts' mean, and their RMS distance from it. Most of an embedding is the same for all of them."""
        some = torch.from_numpy(self.table[1 :: len(self.table) // _MOST_MEASURED + 1].astype(np.float32))
        mean = some.mean(0) if len(some) > 1 else torch.zeros(some.shape[1])
        return mean, (some - mean).square().sum(1).mean().sqrt()
