"""How often training sees each picture: several datasets as one, and rare tags made commoner."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from anigen.data.loading.dataset import Dataset
from anigen.data.loading.opening import open_dataset
from anigen.data.store import index
from anigen.data.store.clips import NONE
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest

_MOST_REPEATS = 10  # beyond that, a few pictures would be memorised


def parse(mix: str) -> dict[str, float]:
    """`data/hands:0.1,data/figures:0.3` as each path's share."""
    part = r"\s*(.+?):(\d*\.\d+)\s*(?:,|$)"
    shares = {path: float(share) for path, share in re.findall(part, mix)}
    if not re.fullmatch(f"(?:{part})+", mix) or not 0 < min(shares.values()) <= sum(shares.values()) < 1:
        raise UserError(
            f"data.mix={mix}: give each further dataset its share of the pictures, such as "
            "data/figures:0.3,data/hands:0.1. data.path takes what is left of 1."
        )
    return shares


def mixed(main: Dataset, mix: str | None, whole: bool = False) -> Dataset:
    """All are read at the main dataset's resolution."""
    if not mix:
        return main
    shares = parse(mix)
    parts = [main, *(open_dataset(path, main.resolution, whole=whole) for path in shares)]
    if empty := [part.name for part in parts if not len(part.kept)]:
        raise UserError(f"{empty[0]} has no picture left to train on.")
    contents = digest([part.contents for part in parts])
    with cache.entry("mixes", contents) as folder:
        if not (folder / index.SAMPLES).exists():
            index.join([(part.index, len(part.shards)) for part in parts], folder)
    ends = np.cumsum([len(part) for part in parts]).tolist()
    starts = [0, *ends[:-1]]
    tables = [part.clips.copy() for part in parts]
    for table, start in zip(tables, starts, strict=True):
        table["first"] += start
    return replace(
        main,
        name=" + ".join(part.name for part in parts),
        shards=[shard for part in parts for shard in part.shards],
        index_folder=folder,
        contents=contents,
        trigger=(),  # the joined index has it, on the main dataset's pictures
        edits={},  # and these
        checked=all(part.checked for part in parts),
        excluded=frozenset(start + i for part, start in zip(parts, starts, strict=True) for i in part.excluded),
        clips=np.concatenate([NONE, *tables]),
        parts=list(zip(ends, [1 - sum(shares.values()), *shares.values()], strict=True)),
    )


def weights(dataset: Dataset, tags: Collection[str], balance: float | None) -> NDArray[np.float64] | None:
    """For each kept sample. None where all are alike."""
    if not balance and not dataset.parts:
        return None
    kept = dataset.kept
    found = _repeats(dataset.index, tags, balance)[kept] if balance else np.ones(len(kept))
    if dataset.parts:
        ends, shares = map(np.array, zip(*dataset.parts, strict=True))
        part = ends.searchsorted(kept, "right")
        found *= shares[part] / np.bincount(part, found)[part]
    return found


def _repeats(pictures: index.Index, tags: Collection[str], balance: float) -> NDArray[np.float64]:
    """Repeat factors (Gupta et al. 2019): a picture recurs as its rarest tag needs, to reach a typical tag's count."""
    counts = np.bincount(pictures.tag_ids, minlength=len(pictures.tag_names))
    known = np.array([name in tags for name in pictures.tag_names], bool)
    if not known.any():
        raise UserError("data.balance= evens out the model's tags, and it has none.")
    factors = np.where(known, (_typical(counts[known].tolist()) / counts.clip(1)) ** balance, 1).clip(1, _MOST_REPEATS)
    ends = pictures.rows["tags_end"].astype(np.int64)
    repeats = np.ones(len(ends))
    np.maximum.at(repeats, np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0)), factors[pictures.tag_ids])
    return repeats


def _typical(counts: Sequence[int]) -> int:
    """The count of the tag at the middle of all uses, so that a long tail of rare tags does not set it."""
    ordered = np.sort(counts)
    return int(ordered[ordered.cumsum().searchsorted(ordered.sum() / 2)])
