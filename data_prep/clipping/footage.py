"""A source's footage: its videos and animated pictures, and its folders of numbered frames."""

import contextlib
import hashlib
import posixpath
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from anigen.data.imaging import images
from anigen.data.sources import Entry, Folder, file_entry, natural_order
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest

# The only demuxers of FFmpeg that may run, with their files' suffixes.
CONTAINERS = {
    "matroska": ".mkv .webm",
    "mov": ".mp4 .m4v .mov .qt .3gp .3g2 .f4v",
    "avi": ".avi .divx",
    "mpegts": ".ts .m2ts .mts .m2t",
    "mpeg": ".mpg .mpeg .vob .vro",
    "mpegvideo": ".m1v .m2v",
    "asf": ".wmv .asf",
    "flv": ".flv",
    "ogg": ".ogv .ogm",
    "rm": ".rm .rmvb",
    "mxf": ".mxf",
    "dv": ".dv",
    "yuv4mpegpipe": ".y4m",
    "gif": ".gif",
}
VIDEOS = tuple(suffix for suffixes in CONTAINERS.values() for suffix in suffixes.split())


@dataclass(frozen=True)
class Footage:
    name: str  # relative to the source
    stamp: str  # changes when the files may have
    files: list[Entry]  # one video, or frames in order
    is_video: bool

    @property
    def is_animated_picture(self) -> bool:
        """Other than a GIF, which FFmpeg reads."""
        return self.is_video and _animated_format(self.files[0]) not in (None, "GIF")

    def content(self) -> str:
        """A hash of its files' bytes, whatever their names."""
        hashes = []
        for entry in self.files:
            try:
                with entry.open() as file:
                    hashes.append(hashlib.file_digest(file, "sha256").hexdigest())  # type: ignore[call-overload]
            except OSError as error:
                raise images.Unusable(f"unreadable: {error.strerror}") from None
        return digest(hashes)


def find(source: Path, skip: Path) -> tuple[list[Footage], dict[str, str]]:
    """Also gives the other files, each with the reason for leaving it."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Give a video, or a folder of videos or of frames.")
    if source.is_file():
        return [_footage(source.name, [file_entry(source)], is_video=True)], {}
    found, others, frames = [], {}, defaultdict(list)
    for entry in Folder(source, skip):
        suffix = posixpath.splitext(entry.name)[1].lower()
        if entry.hidden:
            others[entry.name] = "hidden system file"
        elif suffix in VIDEOS or (suffix in images.SUFFIXES and _animated_format(entry)):
            found.append(_footage(entry.name, [entry], is_video=True))
        elif suffix in images.SUFFIXES:
            frames[posixpath.dirname(entry.name) or "."].append(entry)
        else:
            others[entry.name] = "not a video"
    for name, files in frames.items():
        found.append(_footage(name, sorted(files, key=lambda entry: natural_order(entry.name)), is_video=False))
    return sorted(found, key=lambda each: natural_order(each.name)), others


def _animated_format(entry: Entry) -> str | None:
    """By its contents, since sites serve WebP under the names of GIFs and JPEGs."""
    with contextlib.suppress(images.Unusable, OSError), entry.open() as file:
        return images.animated_format(file)
    return None


def _footage(name: str, files: list[Entry], is_video: bool) -> Footage:
    return Footage(name, digest([(file.name, file.size, file.stamp) for file in files]), files, is_video)
