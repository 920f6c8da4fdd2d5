"""FFmpeg's filters: for making whole pictures of interlaced fields, and for showing HDR as sRGB."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction

import av
import av.filter
import cv2
import numpy as np
from numpy.typing import NDArray

_PQ, _HLG, _BT2020 = 16, 18, 9  # FFmpeg's codes for two transfer functions, and for primaries
_WHITE, _PEAK = 203, 1000  # cd/m²: of diffuse white in HDR (ITU-R BT.2408), and of the usual mastering display
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_TONE_MAP = f"tonemap=mobius:param=0.8:desat=0:peak={_PEAK / _WHITE}"  # it leaves all below 0.8 of white as it is
# Matching fields undoes telecine exactly. Only frames that stay combed, which were never whole, are interpolated.
_WEAVE = "fieldmatch=combmatch=full:combpel=40", "bwdif=mode=send_frame:deint=interlaced"
_COMB, _PATCH = 6, np.ones((8, 3), np.uint8)  # of 255, between rows of colour; and the least area of that
_LEVELS = 2**16

Floats = NDArray[np.float32]


class _Chain:
    def __init__(self, like: av.VideoFrame, filters: Sequence[str]) -> None:
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        source = graph.add(
            "buffer",
            f"video_size={like.width}x{like.height}:pix_fmt={like.format.name}:pixel_aspect=1/1:"
            f"time_base={like.time_base or Fraction(1, 1000)}:colorspace={like.colorspace}:range={like.color_range}",
        )
        graph.link_nodes(source, *(graph.add(*each.split("=", 1)) for each in (*filters, "buffersink"))).configure()

    def __call__(self, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        """The frames that are ready after this one. None ends the input."""
        self._graph.vpush(frame)
        with contextlib.suppress(BlockingIOError, EOFError):
            while True:
                yield self._graph.vpull()


def _filtered(frames: Iterable[av.VideoFrame], filters: Sequence[str]) -> Iterator[av.VideoFrame]:
    """A recording may change its size midway, which a filter cannot."""
    for _, alike in itertools.groupby(frames, lambda frame: (frame.width, frame.height, frame.format.name)):
        chain = None
        for frame in alike:
            chain = chain or _Chain(frame, filters)
            yield from chain(frame)
        yield from chain(None) if chain else ()


def field_order(stretches: Iterable[Iterable[av.VideoFrame]]) -> str | None:
    """tff or bff, if runs of consecutive frames look interlaced. Fine detail gives either verdict, and fields one."""
    frames = (frame for stretch in stretches for frame in _filtered(stretch, ["idet"]))
    verdicts = Counter(frame.metadata.get("lavfi.idet.single.current_frame") for frame in frames)
    order, other = sorted(("tff", "bff"), key=verdicts.__getitem__, reverse=True)
    return order if verdicts[order] >= max(2, 4 * verdicts[other], verdicts["progressive"] / 8) else None


def progressive(frames: Iterator[av.VideoFrame], order: str | None) -> Iterator[av.VideoFrame]:
    """One for each frame. Without an `order`, frames pass untouched until one is marked as interlaced.

    The frame in five that telecine adds comes out as a repeat, which is merged like any held drawing.
    """
    for frame in frames:
        if order or frame.interlaced_frame:
            woven = _filtered(itertools.chain([frame], frames), [f"setfield={order or 'auto'}", *_WEAVE])
            yield from _without_colour_ghosts(woven)
        else:
            yield frame


def _without_colour_ghosts(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """An encoder that was not told of the fields has averaged their colours, which stay combed after matching.

    Every other row of colour is then halfway to the frame before, which gives the true colour back.
    """
    before, mended = None, 0
    for frame in frames:
        if frame.format.name == "yuv420p" and not frame.height % 4:
            colour = np.array([_rows(plane) for plane in frame.planes[1:]], np.int16)
            usable = before is not None and before.shape == colour.shape and mended < 2  # telecine mixes two in a row
            if before is None or not (usable and _is_combed(colour) and _is_combed(colour - before)):
                mended = 0
            else:
                earlier = min((0, 1), key=[np.abs(colour - before)[:, row::2].sum() for row in (0, 1)].__getitem__)
                colour, mended = (2 * colour - before)[:, earlier::2].repeat(2, 1).clip(0, 255), mended + 1
                frame.make_writable()
                for plane, values in zip(frame.planes[1:], colour, strict=True):
                    _rows(plane)[:] = values
            before = colour
        yield frame


def _rows(plane: av.video.plane.VideoPlane) -> NDArray[np.uint8]:
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]


def _is_combed(change: NDArray[np.int16]) -> bool:
    """Whether some patch alternates from row to row."""
    steps = np.diff(change, axis=1)
    steps[:, ::2] *= -1
    patches = (cv2.erode((sign * steps > _COMB).reshape(-1, steps.shape[2]).view(np.uint8), _PATCH) for sign in (1, -1))
    return any(patch.any() for patch in patches)


def needs_mapping(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (_PQ, _HLG) or frame.color_primaries == _BT2020


class ToneMapper:
    """The `tonemap` filter takes linear light, and PyAV's FFmpeg lacks `zscale`, which usually supplies that."""

    def __init__(self) -> None:
        self._chains: dict[tuple[int, ...], _Chain] = {}

    def __call__(self, signal: NDArray[np.uint16], transfer: int, primaries: int) -> NDArray[np.uint8]:
        """From (H, W, 3) of 16 bits, to sRGB."""
        light = _table(_LIGHT.get(transfer, _srgb_light))[signal]
        if transfer == _HLG:  # the display's part of BT.2100's HLG
            light *= (light @ np.array([0.2627, 0.678, 0.0593], np.float32))[..., None] ** 0.2 * (_PEAK / _WHITE)
        if primaries != 1:  # HDR that names no primaries has BT.2020's
            light = np.maximum(cv2.transform(light, _TO_BT709), 0)
        if transfer in _LIGHT:
            frame = av.VideoFrame.from_ndarray(light, "gbrpf32le")
            if light.shape not in self._chains:
                self._chains[light.shape] = _Chain(frame, ["setparams=color_trc=linear", _TONE_MAP])
            (mapped,) = self._chains[light.shape](frame)
            light = np.asarray(mapped.to_ndarray(), np.float32)
        return np.asarray(_srgb_codes()[(light.clip(0, 1) * (_LEVELS - 1)).astype(np.uint16)])


def _pq_light(signal: Floats) -> Floats:
    """SMPTE ST 2084, in multiples of white."""
    root = signal ** (1 / 78.84375)
    return np.asarray((np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** 6.277395 * 10_000 / _WHITE)


def _hlg_light(signal: Floats) -> Floats:
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)


def _srgb_light(signal: Floats) -> Floats:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


_LIGHT = {_PQ: _pq_light, _HLG: _hlg_light}


@functools.cache
def _table(light: Callable[[Floats], Floats]) -> Floats:
    return light(np.linspace(0, 1, _LEVELS, dtype=np.float32))


@functools.cache
def _srgb_codes() -> NDArray[np.uint8]:
    """For each level of light."""
    codes = np.interp(np.linspace(0, 1, _LEVELS), _table(_srgb_light), np.linspace(0, 255, _LEVELS))
    return np.asarray(codes.round(), np.uint8)
