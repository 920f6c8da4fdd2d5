"""Footage as the frames that a player shows: whole, upright, with square pixels and the right colours."""

import contextlib
import itertools
from collections.abc import Container, Iterator
from typing import Any, NamedTuple, Protocol

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from anigen.data.imaging import images
from anigen.data.imaging.images import Unusable
from anigen.data.sources import READ_ERRORS, Entry
from anigen.runtime.settings import sides
from data_prep.clipping import filtering
from data_prep.clipping.footage import CONTAINERS, Footage

Pixels = NDArray[np.uint8]  # (H, W, 3)
Size = tuple[int, int]

# A playlist under a video's name would make FFmpeg open other files and addresses.
_SAFE = {"format_whitelist": ",".join(CONTAINERS), "protocol_whitelist": "none"}
_STREAMED = "mpeg", "mpegts", "mpegvideo"  # containers whose length FFmpeg can only estimate
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own ignore WebM's alpha
_TELEVISION_RATES = 25, 30
_MAX_PIXELS = 8192 * 4320
_UNSPECIFIED = 2  # FFmpeg's code for a colour space that the file does not name
_SCALING = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT  # or colours darken
_SAMPLED_FRAMES = 12
_STRETCH, _STRETCH_EVERY = 12, 30  # frames in a row that are examined for interlacing, and seconds between such runs
_FOLDER_FPS = 24


class Frame(NamedTuple):
    number: int
    pixels: Pixels
    seconds: float  # at which it appears
    duration: float  # the usual one, which the last frame is given


class Reader(Protocol):
    size: Size  # as shown
    broken: set[int]  # the numbers of the frames that `frames` has had to leave out

    def sample_frames(self, size: Size) -> list[Pixels]:
        """A few frames from all over, at little cost."""

    def frames(self, size: Size, only: Container[int] | None = None) -> Iterator[Frame]: ...


@contextlib.contextmanager
def reading(footage: Footage, threads: int) -> Iterator[Reader]:
    """Whatever is wrong with the files raises `Unusable`."""
    first = footage.files[0]
    try:
        if footage.is_video:
            yield _Video(first, threads) if not footage.is_animated_picture else _Animation(first)
        else:
            yield _Pictures(footage.files)
    except av.FFmpegError as error:
        raise Unusable(f"damaged, or not a video: {error.strerror}") from None


class _Decoder:
    """An open video's frames, from wherever it has been moved to."""

    def __init__(self, container: InputContainer, stream: av.VideoStream, threads: int) -> None:
        self.container, self.stream, self._codec = container, stream, stream.codec_context
        if self._codec is None:
            raise Unusable("unknown codec")
        has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
        if has_alpha and (name := _ALPHA_DECODERS.get(self._codec.name)) in av.codecs_available:
            self._codec = av.VideoCodecContext.create(str(name), "r")  # type: ignore[assignment]
        self._codec.thread_type, self._codec.thread_count = "AUTO", threads
        self.end = 0.0  # seconds that any stream has reached
        self.broken: set[int] = set()

    def __iter__(self) -> Iterator[av.VideoFrame]:
        for number, frame in enumerate(self._attempts()):
            if frame is None or frame.is_corrupt:
                self.broken.add(number)
            else:
                frame.time_base = self.stream.time_base
                yield frame

    def _attempts(self) -> Iterator[av.VideoFrame | None]:
        for packet in self._packets():
            try:
                yield from self._codec.decode(packet)
            except av.FFmpegError:
                yield None

    def _packets(self) -> Iterator[av.Packet[av.VideoStream] | None]:
        """The last is None, which asks a decoder for the frames that it still holds."""
        # PyAV raises IndexError at the end of a broadcast in which a stream appeared midway.
        with contextlib.suppress(av.InvalidDataError, IndexError):
            for packet in self.container.demux():
                if packet.pts is not None and packet.time_base:
                    self.end = max(self.end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is self.stream and packet.size:
                    yield packet  # type: ignore[misc]
        yield None

    def stretches(self, count: int, frames: int) -> Iterator[list[av.VideoFrame]]:
        """Runs of frames from key frames all over the video. Some may be the same."""
        for i in range(count):
            with contextlib.suppress(av.FFmpegError):
                self.container.seek((self.container.start_time or 0) + (self.container.duration or 0) * i // count)
                self._codec.flush_buffers()
                yield list(itertools.islice(self, frames))


class _Video:
    def __init__(self, entry: Entry, threads: int) -> None:
        self._entry, self._threads, self._reformatter = entry, threads, VideoReformatter()
        self._tone_mapper, self.broken = filtering.ToneMapper(), set[int]()
        with self._opened() as decoder:
            stream = decoder.stream
            if stream.codec_context.width * stream.codec_context.height > _MAX_PIXELS:
                raise Unusable(f"too large: {stream.width}x{stream.height}")
            if (first := next(iter(decoder), None)) is None:
                raise Unusable("damaged: no frame is whole" if decoder.broken else "no frames")
            self._turns, self._rate = round(first.rotation / 90) % 4, float(stream.guessed_rate or _FOLDER_FPS)
            shown = round(first.width * (stream.sample_aspect_ratio or 1)), first.height
            self.size = shown[::-1] if self._turns % 2 else shown
            # Files are often marked as progressive, or with the wrong order, so what may be television is examined.
            television = round(self._rate) in _TELEVISION_RATES and not _is_clear(first)
            self._order = None
            if (television or first.interlaced_frame) and not first.height % 2:
                seconds = (decoder.container.duration or 0) // av.time_base
                count = min(_SAMPLED_FRAMES, 2 + seconds // _STRETCH_EVERY)
                self._order = filtering.field_order(decoder.stretches(count, _STRETCH))

    @contextlib.contextmanager
    def _opened(self, threads: int = 1) -> Iterator[_Decoder]:
        if not self._entry.size:
            raise Unusable("empty file")
        try:
            file = self._entry.open()
        except READ_ERRORS as error:
            raise Unusable(f"unreadable: {error}") from None
        with file, av.open(file, "r", container_options=_SAFE) as container:
            if not isinstance(stream := container.streams.best("video"), av.VideoStream):
                raise Unusable("no video stream")
            yield _Decoder(container, stream, threads)

    def sample_frames(self, size: Size) -> list[Pixels]:
        """Key frames. Footage that has too few gives some of its first frames too."""
        with self._opened() as decoder:
            found = {frame.pts: frame for stretch in decoder.stretches(_SAMPLED_FRAMES, 1) for frame in stretch}
        with self._opened(self._threads) as decoder:
            first = itertools.islice(decoder, 0, 48 * (len(found) < 4), 6)
            return [self._shown(frame, size) for frame in (*found.values(), *first)]

    def frames(self, size: Size, only: Container[int] | None = None) -> Iterator[Frame]:
        with self._opened(self._threads) as decoder:
            self.broken, usual = decoder.broken, 1 / self._rate
            numbers = (number for number in itertools.count() if number not in self.broken)
            seconds, shift = -usual, 0.0
            for frame, number in zip(filtering.progressive(iter(decoder), self._order), numbers, strict=False):
                stamp = seconds + usual - shift if frame.time is None else frame.time
                if number and stamp + shift <= seconds:  # joined recordings each count from their own start
                    shift = seconds + usual - stamp
                seconds = stamp + shift
                if only is None or number in only:
                    yield Frame(number, self._shown(frame, size), seconds, usual)
            # A download that stopped decodes without an error, and ends long before its header says.
            promised = (decoder.container.duration or 0) / av.time_base
            if decoder.end < 0.9 * promised - 0.25 and decoder.container.format.name not in _STREAMED:
                raise Unusable(f"truncated: ends at {decoder.end:.0f} s of {promised:.0f}")

    def _shown(self, frame: av.VideoFrame, size: Size) -> Pixels:
        size = size[::-1] if self._turns % 2 else size
        if _is_clear(frame):
            pixels = self._converted(frame, size, "rgba")
            if pixels[..., 3].min() == 255:
                pixels = pixels[..., :3].copy()
            else:  # put on white before shrinking, or the colour of clear pixels would fringe the others
                whole = Image.fromarray(self._converted(frame, (frame.width, frame.height), "rgba"))
                pixels = resized(images.to_srgb(whole), size)
        elif filtering.needs_mapping(frame):
            signal = self._converted(
                frame, size, "gbrp16le"
            )  # swscale garbles packed 16-bit RGB that it does not resize
            pixels = self._tone_mapper(signal, frame.color_trc, frame.color_primaries)
        else:
            pixels = self._converted(frame, size, "rgb24")
        return np.rot90(pixels, self._turns)

    def _converted(self, frame: av.VideoFrame, size: Size, layout: str) -> NDArray[Any]:
        # Players take untagged HD for BT.709. FFmpeg would take it for BT.601.
        hd = frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
        matrix = Colorspace.ITU709 if hd else None
        converted = self._reformatter.reformat(frame, *size, layout, matrix, interpolation=_SCALING, threads=1)
        return converted.to_ndarray()


def _is_clear(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or any(component.is_alpha for component in frame.format.components)


def resized(picture: Image.Image, size: Size) -> Pixels:
    return np.asarray(cv2.resize(np.asarray(picture), size, interpolation=cv2.INTER_AREA), np.uint8)


class _Animation:
    """A picture with several frames, which Pillow reads."""

    def __init__(self, file: Entry) -> None:
        self._data, self.broken = file.read(), set[int]()
        self.size = next(images.frames(self._data))[0].size

    def sample_frames(self, size: Size) -> list[Pixels]:
        return [frame.pixels for frame in self.frames(size, range(0, 4 * _SAMPLED_FRAMES, 4))]

    def frames(self, size: Size, only: Container[int] | None = None) -> Iterator[Frame]:
        seconds, number, self.broken = 0.0, -1, set()
        try:
            for number, (picture, duration) in enumerate(images.frames(self._data)):
                if only is None or number in only:
                    yield Frame(number, resized(picture, size), seconds, duration)
                seconds += duration
        except Unusable:  # each frame is drawn over the one before, so none after this can be shown
            self.broken.add(number + 1)


class _Pictures:
    def __init__(self, files: list[Entry]) -> None:
        self._files, self.broken, self._fault = files, set[int](), ""
        if not (first := next(filter(None, (self._decoded(file, 1) for file in files)), None)):
            raise Unusable(self._fault)
        self.size = first[1]

    def sample_frames(self, size: Size) -> list[Pixels]:
        sampled = range(0, len(self._files), len(self._files) // _SAMPLED_FRAMES + 1)
        return [frame.pixels for frame in self.frames(size, sampled)] or [next(self.frames(size)).pixels]

    def frames(self, size: Size, only: Container[int] | None = None) -> Iterator[Frame]:
        self.broken = set()
        for i, file in ((i, file) for i, file in enumerate(self._files) if only is None or i in only):
            if not (decoded := self._decoded(file, max(size))):
                self.broken.add(i)
            elif decoded[1] != self.size:
                raise Unusable(f"frames of several sizes: {file.name} is {sides(decoded[1])}, not {sides(self.size)}")
            else:
                pixels = np.asarray(decoded[0].resize(size, Image.Resampling.LANCZOS))
                yield Frame(i, pixels, i / _FOLDER_FPS, 1 / _FOLDER_FPS)

    def _decoded(self, file: Entry, at_least: int) -> tuple[Image.Image, Size] | None:
        try:
            return images.decode(file.read(), at_least)
        except Unusable as error:
            self._fault = self._fault or f"bad frame: {file.name} is {error}"
            return None
