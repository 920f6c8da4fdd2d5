"""A dataset as a `WebDataset`, for training loops of the user's own."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from anigen.data.loading.dataset import LocalShard
from anigen.data.loading.opening import open_dataset
from anigen.data.store.records import with_tags
from anigen.runtime.errors import UserError
from anigen.runtime.settings import AnyPath

if TYPE_CHECKING:
    from webdataset import WebDataset


def as_webdataset(data: AnyPath, **options: Any) -> "WebDataset":
    """The samples that training takes, with their edited tags, as a `webdataset.WebDataset`.

    Each has `json`, `txt` (its tags, parted by commas) and `png` or `jpg`, none of them decoded yet. A clip has
    `000.jpg`, `001.jpg` and so on, and is left out if any of those is. `options` go to `WebDataset`.
    """
    import webdataset

    dataset = open_dataset(os.fspath(data), fit=lambda own: own)
    if not dataset.checked:
        raise UserError(f"{data} holds other tools' shards. Give them to WebDataset as they are, or pack them first.")
    if isinstance(first := dataset.shards[0], LocalShard) and (sign := re.search("[#?]", str(first))):
        raise UserError(f"WebDataset takes {first} for an address, which ends at {sign[0]}. Rename that folder.")
    urls = [f"file:{each.path}" if isinstance(each, LocalShard) else each.url for each in dataset.shards]
    if urls[0].startswith("s3:"):
        raise UserError(f"WebDataset does not read S3. Give the HTTPS address of {data}, or a local copy.")
    gone = dataset.keys([*dataset.excluded, *dataset.held_out.tolist()])
    edits = zip(dataset.keys(dataset.edits), dataset.edits.values(), strict=True)
    curated = _Curated(frozenset(map(_sample_key, gone)), {_sample_key(key): tags for key, tags in edits})
    # A dataset often has fewer shards than a loader has workers, which `empty_check` takes for a mistake.
    return webdataset.WebDataset(urls, **{"shardshuffle": False, "empty_check": False} | options).compose(curated)


def _sample_key(key: str) -> str:
    """A clip's drawings add their numbers."""
    return key.partition(".")[0]


@dataclass(frozen=True)
class _Curated:
    """A stage of the pipeline. It is a class so that a loader can send it to its workers."""

    gone: frozenset[str]
    tags: Mapping[str, Sequence[str]]

    def __call__(self, samples: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for sample in samples:
            if (key := sample["__key__"]) not in self.gone:
                record = json.loads(sample["json"])
                record = with_tags(record, self.tags.get(key, record["tags"]))
                yield sample | {"json": json.dumps(record).encode(), "txt": ", ".join(record["tags"]).encode()}
