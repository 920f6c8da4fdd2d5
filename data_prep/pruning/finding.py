"""Finding the pictures that are like a few examples, to tag or keep them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BeforeValidator, Field, InstanceOf, PositiveInt

from anigen.data.imaging import images
from anigen.data.ingest.settings import Location
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.opening import open_dataset
from anigen.data.loading.rankings import Row
from anigen.data.sources import open_files
from anigen.data.store import ownership
from anigen.runtime.errors import UserError
from anigen.runtime.files import check_ours, user_path
from anigen.runtime.isolation import isolated
from anigen.runtime.settings import AnyPath, UserPath, takes
from data_prep.pruning import deciding, review
from data_prep.pruning.deciding import Tags
from data_prep.pruning.excluding import prune
from data_prep.pruning.retagging import retag
from data_prep.pruning.settings import MEMORY_ADVICE, UsesFeatures

PAGE = "matches.html"
_MOST_EXAMPLES = 1000

type Example = AnyPath | Image.Image


def _listed(value: object) -> object:
    """Commas part examples, unless they are in a file's name."""
    if isinstance(value, str) and not os.path.lexists(user_path(value)):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Examples = Annotated[tuple[Location | InstanceOf[Image.Image], ...], BeforeValidator(_listed)]


class Find(UsesFeatures):
    data: Location = Field(min_length=1)
    """A dataset, or anything else that training takes."""
    like: Examples = Field(min_length=1)
    """The examples, framed as the dataset's pictures are: files, folders or samples' keys, parted by commas."""
    unlike: Examples = ()
    """Examples of what is not wanted, such as an earlier search's mistakes."""
    count: PositiveInt | None = None
    """How many of the most alike are matches; by default it is estimated."""
    tag: Tags = ()
    """Add these tags to the matches."""
    only: bool = False
    """Exclude all but the matches."""
    out: UserPath | None = None
    """A folder for matches.html; by default the command writes to samples/."""


@dataclass(frozen=True)
class FindResult:
    data: str
    """The dataset that was searched."""
    page: Path | None
    """matches.html, if `out` was given."""
    matches: list[str] = field(repr=False)
    """The keys of the first of `ranked`."""
    ranked: list[Row] = field(repr=False)
    """Each sample's `key`, `source` and `score`, the most alike first."""


@takes(Find)
def find(data: AnyPath, like: Example | Sequence[Example], **settings: Any) -> FindResult:
    """Rank a dataset by likeness to a few pictures of a character or a style, and with `tag` or `only` act on it.

    Examples may also be Pillow's pictures. The page is written only if `out` is given.
    """
    parsed = Find.parse({"data": data, "like": like, **settings})
    if parsed.tag or parsed.only:
        deciding.manifest_of(user_path(parsed.data))
    if page := parsed.out and parsed.out / PAGE:
        check_ours(page, ownership.is_review)
    dataset = open_dataset(parsed.data)
    wanted, unwanted = _read(parsed.like, dataset, "like"), _read(parsed.unlike, dataset, "unlike")
    with isolated():
        from anigen.data.imaging.tensors import to_tensor
        from anigen.metrics import likeness
        from anigen.metrics.ranking import check_enough
        from anigen.runtime import devices

        check_enough(dataset)
        with devices.device_errors(MEMORY_ADVICE):
            ranking, estimate = likeness.ranking(dataset, parsed.describer(), to_tensor(wanted), to_tensor(unwanted))
    rows, count = ranking.rows(dataset), min(parsed.count or estimate, len(ranking.samples))
    matches = [row.key for row in rows[:count]]
    if page:
        review.write_matches(page, dataset, ranking, count)
    if not matches and (parsed.only or parsed.tag):
        raise UserError(f"No sample of {dataset.name} is clearly alike. Give more examples, or choose with count=.")
    if parsed.only:
        prune(parsed.data, list=[row.key for row in rows[count:]])
    if parsed.tag:
        retag(parsed.data, list=matches, add=parsed.tag)
    return FindResult(parsed.data, page, matches, rows)


def _read(examples: Sequence[str | Image.Image], dataset: Dataset, setting: str) -> NDArray[np.uint8]:
    """The pictures as the dataset's are read, (B, H, W, 3)."""
    names = [each for each in examples if isinstance(each, str)]
    keys = dataset.find({name: 0 for name in names if not user_path(name).exists()})
    pictures: list[NDArray[np.uint8]] = []
    for each in examples:
        if not isinstance(each, str):
            pictures.append(images.read_pixels(images.encode(images.to_srgb(each.copy()), "png"), dataset.resolution))
        elif each in keys:
            pictures.append(dataset.read([keys[each]])[0][0])
        elif user_path(each).exists():
            pictures += _pictures_in(user_path(each), dataset.resolution, setting)
        else:
            raise UserError(f"{setting}={each} is no file, no folder, and no key of a sample of {dataset.name}.")
    return np.array(pictures, np.uint8).reshape(-1, *dataset.resolution[::-1], 3)


def _pictures_in(path: Path, resolution: tuple[int, int], setting: str) -> list[NDArray[np.uint8]]:
    pictures = []
    with open_files(path) as entries:
        named = [each for each in entries if each.name.lower().endswith(images.SUFFIXES) and not each.hidden]
        if not 1 <= len(chosen := [*entries] if path.is_file() and not named else named) <= _MOST_EXAMPLES:
            raise UserError(f"{setting}={path} holds {len(chosen):,} pictures. Give from 1 to {_MOST_EXAMPLES:,}.")
        for entry in chosen:
            try:
                pictures.append(images.read_pixels(entry.read(), resolution))
            except images.Unusable as error:
                raise UserError(f"Cannot read {entry.name}, of {setting}={path}: {error}.") from None
    return pictures
