"""Writing frames as a looping GIF or an MP4."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from anigen.files import atomic

_BT601, _LIMITED_RANGE = 6, 1  # FFmpeg's codes for its default conversion from RGB


def save_animation(path: Path, frames: Iterator[Image.Image], fps: int) -> None:
    """The path's suffix chooses the format."""
    with atomic(path) as file:
        first = next(frames)
        if path.suffix == ".gif":
            delay = 10 * round(100 / fps)  # it is stored in hundredths of a second
            first.save(file, "GIF", save_all=True, append_images=frames, duration=delay, loop=0)
        else:
            _write_mp4(file, itertools.chain([first], frames), first.size, fps)


def _write_mp4(file: BinaryIO, frames: Iterator[Image.Image], size: tuple[int, int], fps: int) -> None:
    import av

    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", fps, options={"crf": "16"})
        stream.width, stream.height = size
        stream.pix_fmt = "yuv420p"  # the one that every player shows
        # Untold, a player assumes other colours from 720 px up.
        stream.codec_context.colorspace, stream.codec_context.color_range = _BT601, _LIMITED_RANGE
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))  # type: ignore[no-untyped-call]
        container.mux(stream.encode())
