"""The settings that the commands which build datasets share."""

import os
from typing import Annotated, Literal

from pydantic import BeforeValidator, NonNegativeInt

from anigen.data.imaging.images import Fit
from anigen.data.metadata.selection import Selection
from anigen.runtime.settings import Resolution, Settings, UserPath

# Text that may name a file, or something else such as an address. Python callers may give a Path.
Location = Annotated[str, BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)]
_joined = BeforeValidator(lambda value: ",".join(map(str, value)) if isinstance(value, list | tuple) else value)


class SourceAndOut(Settings):
    """As a class's last base, these come first in its listing."""

    source: UserPath
    """Pictures with any tags or posts: a folder, a tar, a zip, parquet, or hf://datasets/OWNER/NAME."""
    out: UserPath
    """The dataset's folder."""


class UsesCluster(Settings):
    cluster: str | None = None
    """A Dask scheduler's address; or local, for a worker on each GPU."""


class Building(UsesCluster):
    workers: NonNegativeInt | None = None
    """Processes; by default one for each core."""
    format: Literal["png", "jpg"] | None = None
    """png or jpg; by default png up to 128 px."""


class ReadsPictures(Selection):
    tags: UserPath | None = None
    """One table of tags, to use in place of those in the source."""
    columns: Annotated[str, _joined] = ""
    """The table's tag columns, such as hair,eyes; by default `tags`, else those that describe the picture."""


class Packing(ReadsPictures, Building):
    resolution: Resolution | None = None
    """64, or width x height such as 256x512; by default what the median picture allows, up to 512."""
    fit: Fit = "crop"
    """crop (the centre), pad (with white), or keep each picture's shape, for random crops."""
    overwrite: bool = False
    """Convert every picture again, and allow dropping samples."""
