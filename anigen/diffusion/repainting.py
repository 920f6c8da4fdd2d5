"""A picture of any size, all or part of which is drawn anew at the model's resolution."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch import Tensor

from anigen.data.imaging import images
from anigen.data.imaging.tensors import to_tensor
from anigen.diffusion.codec import Codec, coverage
from anigen.runtime.errors import UserError
from anigen.runtime.settings import sides


@dataclass(frozen=True)
class Known:
    """What repainting starts from and must keep, in the codec's space."""

    x: Tensor  # (1, C, h, w)
    free: Tensor | None  # (1, 1, h, w): true in the cells to repaint; None for all

    def restored(self, x: Tensor) -> Tensor:
        return x if self.free is None else x.where(self.free, self.x)


class Source(Protocol):
    def known(self, codec: Codec, device: torch.device) -> Known: ...

    def pasted(self, drawn: Image.Image) -> Image.Image:
        """The result, from what the model drew."""


class WholePicture:
    """The model sees the largest central crop of its own shape, and the result is what it draws."""

    def __init__(self, picture: Image.Image, resolution: tuple[int, int]) -> None:
        self._crop = to_tensor(np.array(ImageOps.fit(picture, resolution))[None])

    def known(self, codec: Codec, device: torch.device) -> Known:
        return Known(codec.encode(self._crop.to(device)), None)

    def pasted(self, drawn: Image.Image) -> Image.Image:
        return drawn


class Canvas:
    """The model sees the largest crop of its own shape around the mask. What the mask leaves black stays as it is."""

    def __init__(self, picture: Image.Image, mask: Image.Image, resolution: tuple[int, int]) -> None:
        if mask.size != picture.size:
            raise UserError(f"mask= is {sides(mask.size)}, and the picture {sides(picture.size)}. Make them equal.")
        self._picture, self._mask = picture, mask.convert("L")
        if not (bounds := self._mask.getbbox()):
            raise UserError("mask= is all black. Paint white what is to be drawn anew.")
        if self._mask.getextrema()[0] == 255:
            raise UserError("mask= is all white. Paint black what is to stay, or leave it out to redraw everything.")
        self._window = _around(bounds, picture.size, resolution)
        self._crop = to_tensor(np.array(self._picture.resize(resolution, box=self._window))[None])
        # A pixel that the mask partly covers is repainted too, since it shows some of the old content.
        touched = self._mask.point(lambda value: 255 * bool(value)).resize(
            resolution, Image.Resampling.BOX, self._window
        )
        self._free = to_tensor(np.array(touched.filter(ImageFilter.MaxFilter(3)))[None, ..., None]) > 0

    def known(self, codec: Codec, device: torch.device) -> Known:
        x = codec.encode(self._crop.to(device))
        return Known(x, (coverage(self._free, x) > 0).to(device))

    def pasted(self, drawn: Image.Image) -> Image.Image:
        x1, y1, x2, y2 = self._window
        layer = self._picture.copy()
        layer.paste(drawn.resize((x2 - x1, y2 - y1), Image.Resampling.LANCZOS), (x1, y1))
        return Image.composite(layer, self._picture, self._mask)


def _around(
    bounds: tuple[int, int, int, int], size: tuple[int, int], resolution: tuple[int, int]
) -> tuple[int, int, int, int]:
    """A window of the model's shape around the bounds. If they do not fit, it is stretched until they do."""
    spans, factor = [], images.scale(size, resolution, "crop")
    for low, high, limit, side in zip(bounds[:2], bounds[2:], size, resolution, strict=True):
        length = min(limit, max(high - low, round(side / factor)))
        start = min(max(0, (low + high - length) // 2), limit - length)
        spans.append((start, start + length))
    return spans[0][0], spans[1][0], spans[0][1], spans[1][1]
