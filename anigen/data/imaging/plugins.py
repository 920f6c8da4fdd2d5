"""HEIC and JPEG XL for Pillow. Each plugin is imported when its first picture is met, so anigen runs without them."""

import functools
import importlib
import io
import logging
import re
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from PIL import Image, ImageFile

log = logging.getLogger(__name__)


class _Plugin(NamedTuple):
    suffixes: tuple[str, ...]
    start: bytes  # a pattern of a file's first bytes
    package: str
    module: str
    open: Callable[[Any, IO[bytes]], ImageFile.ImageFile]


def _open_jxl(module: Any, file: IO[bytes]) -> Any:
    """Through the plugin's decoder, since its image class fails to load under Pillow 13.

    libjxl turns a picture upright, and the format says to ignore what EXIF asks for.
    """
    is_jpeg, info, data, profile, _ = module.Decoder()(file.read())
    if is_jpeg:  # recompressed without loss, and now restored
        return Image.open(io.BytesIO(data), formats=["JPEG"])
    image = Image.frombytes("F" if info.mode == "F;16" else info.mode, (info.width, info.height), data)
    image.info["icc_profile"] = profile
    return image


# The names differ from those under which the plugins register themselves, which a program may also want.
_PLUGINS = {
    "HEIC": _Plugin(
        (".heic", ".heif", ".hif"),
        rb"....ftyp(he[iv][cxms]|m[is]f1)",
        "pillow-heif",
        "pillow_heif",
        lambda module, file: module.HeifImageFile(file),
    ),
    "JPEG XL": _Plugin((".jxl",), rb"\xff\x0a|\0\0\0\x0cJXL ", "pillow-jxl-plugin", "pillow_jxl", _open_jxl),
}
FORMATS = tuple(_PLUGINS)
SUFFIXES = tuple(suffix for plugin in _PLUGINS.values() for suffix in plugin.suffixes)


@functools.cache
def _imported(name: str) -> Any:
    try:
        return importlib.import_module(_PLUGINS[name].module)
    except ImportError:
        log.warning(f"{name} pictures are left out. To read them: pip install {_PLUGINS[name].package}")
        return None


def _accepts(name: str, start: bytes) -> bool:
    return bool(re.match(_PLUGINS[name].start, start, re.DOTALL) and _imported(name))


def _open(name: str, file: IO[bytes], _: str | bytes) -> ImageFile.ImageFile:
    return _PLUGINS[name].open(_imported(name), file)


for _name in _PLUGINS:
    Image.register_open(_name, functools.partial(_open, _name), functools.partial(_accepts, _name))
