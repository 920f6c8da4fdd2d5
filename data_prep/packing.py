"""Ready pictures to a dataset. Training packs a plain folder by the same code, which anigen.data.ingest holds."""

from typing import Any

from anigen.data.ingest import packing
from anigen.data.ingest.building import BuildResult
from anigen.data.ingest.settings import Packing, SourceAndOut
from anigen.runtime.settings import AnyPath, UserPath, takes


class Pack(Packing, SourceAndOut):
    source: UserPath
    """Pictures with any captions or tables: a folder, a tar, a zip, parquet, or hf://datasets/OWNER/NAME."""


@takes(Pack)
def pack(source: AnyPath, out: AnyPath, **settings: Any) -> BuildResult:
    """Pack pictures that are already framed into WebDataset shards.

    Calling it again adds new pictures and corrected tags. It drops no sample without `overwrite=True`.
    """
    parsed = Pack.parse({"source": source, "out": out, **settings})
    return packing.pack(parsed.source, parsed.out, parsed, reconvert=parsed.overwrite)
