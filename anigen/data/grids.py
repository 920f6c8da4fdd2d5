"""Sheets of pictures."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from anigen.data import images
from anigen.data.dataset import Dataset
from anigen.errors import UserError
from anigen.files import atomic

_LEAST_CELL = 96  # px; smaller pictures are magnified by a whole factor, to be seen without zooming
_MOST_CELL = 160  # px, in a contact sheet


def grid(pictures: Sequence[Image.Image], columns: int | None = None) -> Image.Image:
    """Pictures of one size, in rows: by default, about as many rows as columns."""
    columns = columns or math.ceil(math.sqrt(len(pictures)))
    width, height = pictures[0].size
    sheet = Image.new("RGB", (columns * width, math.ceil(len(pictures) / columns) * height), "white")
    for i, picture in enumerate(pictures):
        sheet.paste(picture, (i % columns * width, i // columns * height))
    zoom = math.ceil(_LEAST_CELL / max(width, height))
    return sheet.resize((sheet.width * zoom, sheet.height * zoom), Image.Resampling.NEAREST)


def contact_sheet(dataset: Dataset, samples: Iterable[int], columns: int | None = None) -> Image.Image:
    """Each picture is shown whole."""
    cell, cells = (min(_MOST_CELL, max(dataset.resolution)),) * 2, []
    for i in samples:
        with contextlib.suppress(images.Unusable):  # other tools' shards hold failed downloads
            cells.append(images.read_fitted(dataset.picture_bytes(i), cell, "pad")[0])
    if not cells:
        raise UserError(f"The pictures of {dataset.name} cannot be read. Copy its shards again.")
    return grid(cells, columns)


def png_parameters(path: Path) -> str | None:
    """What `save_png` stored, if this is such a file."""
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            return picture.info.get("parameters")
    except OSError:
        return None


def save_png(path: Path, picture: Image.Image, parameters: str | None = None) -> None:
    """`parameters` goes in the text chunk of that name, where image viewers look for a picture's settings."""
    text = PngInfo()
    if parameters:
        text.add_text("parameters", parameters)
    with atomic(path) as file:
        picture.save(file, "PNG", pnginfo=text, compress_level=1)
