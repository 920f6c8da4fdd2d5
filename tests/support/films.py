"""Small films whose every frame is known."""

import io
import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from tests.support.helpers import command


def scene(seed, drawings, hold=1, size=(96, 64)):
    """A square that crosses a patchwork of the seed's colours."""
    patches = np.random.default_rng(seed).integers(40, 256, (4, 6, 3), np.uint8)
    frames = []
    for i in range(drawings):
        frame = np.array(Image.fromarray(patches).resize(size, Image.Resampling.NEAREST))
        frame[20:32, 2 + 3 * (i % 26) : 14 + 3 * (i % 26)] = 0 if i < 26 else 255
        frames += [frame] * hold
    return frames


def write_video(path, frames, codec="libx264", pixels="yuv420p", times=None, prepare=None, rate=24, **options):
    """`times` are in milliseconds."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("wb") as file, av.open(file, "w") as container:
        usual = {"crf": "18", "preset": "ultrafast"} if codec.startswith("libx26") else {}
        stream = container.add_stream(codec, rate, options=usual | options)
        frames = [av.VideoFrame.from_ndarray(f, "rgb24") if isinstance(f, np.ndarray) else f for f in frames]
        stream.cctx.width, stream.cctx.height = frames[0].width, frames[0].height
        stream.cctx.pix_fmt = pixels
        if times:
            stream.cctx.time_base = Fraction(1, 1000)
        if prepare:
            prepare(container, stream)
        for i, frame in enumerate(frames):
            if times:
                frame.pts, frame.time_base = times[i], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def clips(source, **settings):
    command("clips", **{"source": source, "out": "out", "workers": 0, **settings})
    return clips_of(settings.get("out", "out"))


def clips_of(folder):
    """A dataset as the stock library reads it: each clip's JSON, with its key and drawings."""
    import webdataset

    found = []
    for sample in webdataset.WebDataset(sorted(map(str, Path(folder).glob("*.tar"))), shardshuffle=False):
        names = sorted(name for name in sample if name.endswith(("png", "jpg")))
        frames = np.stack([Image.open(io.BytesIO(sample[name])).convert("RGB") for name in names])
        found.append(json.loads(sample["json"]) | {"key": sample["__key__"], "frames": frames})
    return found


def spans(found):
    return [(clip["start"], clip["end"]) for clip in found]
