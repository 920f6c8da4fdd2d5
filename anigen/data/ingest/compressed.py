"""Compressed shards. Training reads samples in a random order, so each is decompressed once, into the cache."""

import io
import tarfile
from pathlib import Path

from anigen.data.containers import file_stamp
from anigen.data.imaging.images import SUFFIXES
from anigen.data.metadata import tag_files
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import atomic, digest


def uncompressed(shard: Path) -> Path:
    """The shard itself, or a plain tar of its pictures and metadata."""
    if not shard.is_file():
        raise UserError(f"{shard} is not a file. Name WebDataset shards, or one folder.")
    with shard.open("rb") as file:
        if not _is_compressed(file.read(10)):
            return shard
    key = digest([shard.resolve(), shard.stat().st_size, file_stamp(shard.stat()), SUFFIXES, tag_files.SIDECARS])
    with cache.entry("shards", key) as folder:
        if not (copy := folder / f"{shard.name.partition('.')[0]}.tar").exists():
            _copy(shard, copy)
    return copy


def _is_compressed(start: bytes) -> bool:
    """By gzip, xz, zstd or bzip2."""
    return start.startswith((b"\x1f\x8b", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")) or start[:3] + start[4:] == b"BZh1AY&SY"


def _is_read(name: str) -> bool:
    """Latents, embeddings and pickles would only fill the cache."""
    return name.lower().endswith(SUFFIXES) or tag_files.holds_tags(name)


def _copy(shard: Path, copy: Path) -> None:
    try:
        from webdataset.tariterators import tar_file_iterator
    except ImportError:
        raise UserError(f"{shard} is compressed. Decompress it, or: pip install webdataset") from None
    try:
        with tarfile.open(shard) as source, atomic(copy) as file, tarfile.open(fileobj=file, mode="w") as tar:
            source.fileobj.seek(0)
            for each in tar_file_iterator(source.fileobj, select_files=_is_read):
                member = tarfile.TarInfo(each["fname"])
                member.size = len(each["data"])
                tar.addfile(member, io.BytesIO(each["data"]))
            while source.fileobj.read(2**20):  # the checksum is at the end
                pass
    except Exception as error:  # each decompressor has its own kinds
        if isinstance(error, OSError) and error.errno:
            remedy = f"Make room in {copy.parent.parent}, or set ANIGEN_CACHE."
            raise UserError(f"Cannot decompress {shard}: {error.strerror}. {remedy}") from None
        raise UserError(f"{shard} is truncated or damaged. Copy or download it again.") from None
