"""Reading a picture as a viewer shows it, and fitting it to a resolution."""

import contextlib
import functools
import io
import itertools
import math
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, UnidentifiedImageError

from anigen.data.imaging import plugins
from anigen.runtime.errors import UserError

# Only these decoders run: others, such as EPS, start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", *plugins.FORMATS)
SUFFIXES = (".jpg", ".jpeg", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", *plugins.SUFFIXES)
MAX_PIXELS = 150_000_000
_LOSSLESS_UP_TO = 128  # px; in small pictures JPEG's blocks are as large as the features
_ANIMATED = "GIF", "PNG", "WEBP", "AVIF"  # the further pictures of a TIFF, an MPO or a HEIC are pages or views
_FRAME_MILLISECONDS = 100  # as browsers show a frame that has no duration
_TOO_LARGE = f"too large: over {MAX_PIXELS // 10**6} megapixels"

Fit = Literal["crop", "pad", "keep"]
Window = tuple[float, float, float, float]  # x1, y1, x2, y2


class Place(NamedTuple):
    """Of a crop: from one end of the picture, 0, to the other, 1; and how far it zooms in from the largest crop."""

    x: float
    y: float
    zoom: float = 1


CENTRE = Place(0.5, 0.5)


class Unusable(Exception):
    """A file that cannot become a sample. The message is the reason given in rejected.csv."""


def decode(data: bytes, at_least: int | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """The first frame as upright, opaque sRGB, and its full (width, height).

    A large JPEG is decoded at a fraction of its size, keeping both sides `at_least` that long.
    """
    with _opened(data) as image, warnings.catch_warnings(action="ignore"):
        width, height = image.size
        if at_least:
            image.draft(None, (at_least, at_least))
        _rescale_transparent_colour(image)
        ImageOps.exif_transpose(image, in_place=True)
        turned = (image.width > image.height) != (width > height)
        return to_srgb(image), (height, width) if turned else (width, height)


def animated_format(file: IO[bytes]) -> str | None:
    """The format of a picture that moves. None for any other file."""
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):  # `decode` says what is wrong
        image = Image.open(file, formats=FORMATS)
        return image.format if image.format in _ANIMATED and getattr(image, "is_animated", False) else None
    return None


def frames(data: bytes) -> Iterator[tuple[Image.Image, float]]:
    """An animation's frames as `decode` gives the first, each with its duration in seconds."""
    with _opened(data) as image:
        poster = bool(image.info.get("default_image"))  # an APNG's picture for viewers that show no animation
        for frame in itertools.islice(ImageSequence.Iterator(image), poster, None):
            upright = ImageOps.exif_transpose(frame)  # a copy, whose loading tells the frame's duration
            yield to_srgb(upright), (frame.info.get("duration") or _FRAME_MILLISECONDS) / 1000


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    """Whatever goes wrong inside raises `Unusable`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image
    except UnidentifiedImageError:
        raise Unusable(f"not a picture: anigen reads {', '.join(FORMATS)}" if data else "empty file") from None
    except Image.DecompressionBombError:
        raise Unusable(_TOO_LARGE) from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise Unusable(f"damaged: {error}") from None


def load(path: Path) -> Image.Image:
    """A picture that the user names."""
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    try:
        return decode(path.read_bytes())[0]
    except Unusable as error:
        raise UserError(f"Cannot read {path}: {error}.") from None


def _rescale_transparent_colour(image: Image.Image) -> None:
    """Pillow widens or narrows a PNG's pixels to 8 bits, but leaves its transparent colour as stored."""
    if image.format == "PNG" and (colour := image.info.get("transparency")) is not None:
        stored = getattr(image, "tile")[0].args  # noqa: B009
        if stored == "RGB;16B":
            image.info["transparency"] = tuple(channel >> 8 for channel in colour)
        elif stored in ("L;2", "L;4") and colour <= (top := 2 ** int(stored[-1]) - 1):
            image.info["transparency"] = colour * 255 // top


def to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _narrow(image)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    mode = {"CMYK": "CMYK", "L": "L", "LA": "L", "1": "L"}.get(image.mode, "RGB")
    image = image if image.mode == mode else image.convert(mode)
    if profile and (transform := _profile_transform(profile, mode)):
        image = transform.apply(image)
    if image.mode != "RGB" or image.format not in (None, "JPEG"):  # a file that can hold frames needs its own info
        image = image.convert("RGB")
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image.info.clear()  # or saving would write the old profile and transparency back
    return image


def _narrow(image: Image.Image) -> Image.Image:
    """16-bit or floating-point grey as 8 bits; Pillow's own conversion clips it to white."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    grey = Image.fromarray((values.clip(0, white) * (255 / white)).round().astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


@functools.lru_cache(maxsize=16)
def _profile_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None  # viewers, too, ignore a profile that is broken or meant for another mode


def window(size: tuple[int, int], resolution: tuple[int, int], place: Place) -> Window:
    """The part of a picture of that size that a crop shows. Zooming stops at the picture's own pixels."""
    whole = scale(size, resolution, "crop")
    factor = min(whole * place.zoom, max(1, whole))
    width, height = (min(limit, side / factor) for side, limit in zip(resolution, size, strict=True))
    x, y = (size[0] - width) * place.x, (size[1] - height) * place.y
    return x, y, min(size[0], x + width), min(size[1], y + height)


def upright_size(data: bytes) -> tuple[int, int]:
    """From the header alone."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return image.size[::-1] if turned else image.size


def read_fitted(
    data: bytes, resolution: tuple[int, int], fit: Fit = "crop", place: Place = CENTRE
) -> tuple[Image.Image, tuple[int, int]]:
    """Decode, then crop or pad with white to (width, height), or shrink to cover it. Also gives the original size."""
    image, size = decode(data, at_least=2 * max(resolution) if place.zoom == 1 else None)
    if image.size == resolution:
        return image, size
    if fit == "crop":
        return _cropped(image, resolution, place), size
    factor = min(scale(image.size, resolution, fit), 1 if fit == "keep" else math.inf)
    inner = image.resize([max(1, round(side * factor)) for side in image.size], Image.Resampling.LANCZOS)
    return inner if fit == "keep" else padded(inner, resolution)[0], size


def read_pixels(data: bytes, resolution: tuple[int, int], place: Place = CENTRE) -> NDArray[np.uint8]:
    """`read_fitted` as (H, W, 3). OpenCV decodes a plain picture alike, and faster, unless it is far too large."""
    if (size := _plain_size(data)) and max(size) < 4 * max(resolution):
        import cv2

        if (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)) is not None:
            return np.asarray(
                pixels if size == resolution else _cropped(Image.fromarray(pixels), resolution, place), np.uint8
            )
    return np.asarray(read_fitted(data, resolution, place=place)[0])


def _plain_size(data: bytes) -> tuple[int, int] | None:
    """Of whole, 8-bit RGB, with no room in its header for a profile, a rotation or transparency."""
    if data.startswith(b"\x89PNG") and data[24:26] == b"\x08\x02" and (data[37:41], data[-8:-4]) == (b"IDAT", b"IEND"):
        return struct.unpack_from(">II", data, 16)
    # JFIF's segment, two tables, and then the frame's header.
    marks = data[6:10], data[20:22], data[158:163], data[167:168], data[-2:]
    if marks == (b"JFIF", b"\xff\xdb", b"\xff\xc0\x00\x11\x08", b"\x03", b"\xff\xd9"):
        return struct.unpack_from(">HH", data, 163)[::-1]
    return None


def _cropped(image: Image.Image, resolution: tuple[int, int], place: Place) -> Image.Image:
    return image.resize(resolution, Image.Resampling.LANCZOS, window(image.size, resolution, place))


def read_within(data: bytes, side: int) -> tuple[Image.Image, tuple[int, int]]:
    """Decode, and shrink to at most `side` px. Also gives the original size."""
    image, size = decode(data, at_least=side)
    image.thumbnail((side, side))
    return image, size


def padded(image: Image.Image, size: tuple[int, int], fill: str = "white") -> tuple[Image.Image, tuple[int, int]]:
    """The picture in the middle of a larger one, and where its corner lies."""
    canvas, corner = Image.new("RGB", size, fill), ((size[0] - image.width) // 2, (size[1] - image.height) // 2)
    canvas.paste(image, corner)
    return canvas, corner


def scale(size: tuple[int, int], resolution: tuple[int, int], fit: Fit) -> float:
    """How much fitting magnifies a picture: above 1, it is enlarged."""
    ratios = resolution[0] / size[0], resolution[1] / size[1]
    return min(ratios) if fit == "pad" else max(ratios)


def usual_format(resolution: tuple[int, int]) -> Literal["png", "jpg"]:
    return "png" if max(resolution) <= _LOSSLESS_UP_TO else "jpg"


def encode(image: Image.Image, suffix: Literal["png", "jpg"]) -> bytes:
    buffer = io.BytesIO()
    if suffix == "png":
        image.save(buffer, "PNG", compress_level=1)
    else:
        image.save(buffer, "JPEG", quality=95, subsampling=0)  # subsampled chroma bleeds across line art
    return buffer.getvalue()
