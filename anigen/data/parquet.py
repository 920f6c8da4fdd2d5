"""Parquet files: Hugging Face's datasets, whose rows hold pictures, and plain tables. pyarrow is imported on use."""

import contextlib
import io
import json
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from anigen.data.imaging.images import SUFFIXES, Unusable
from anigen.runtime.errors import UserError

SUFFIX = ".parquet"
_PICTURE_NAMES = "image", "img", "picture", "photo", "jpg", "jpeg", "png", "webp", "image_bytes", "bytes"
_FILE_NAMES = "file_name", "filename"
_FLOATS = "float", "double"
_BATCH, _BUFFER_BYTES = 32, 2**20


@contextlib.contextmanager
def _reading() -> Iterator[Any]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError("Reading parquet files needs pyarrow: pip install pyarrow") from None
    try:
        yield pyarrow
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise Unusable(f"it is not a whole parquet file ({str(error).splitlines()[0]})") from None


class Parquet:
    """Every method raises `Unusable` if the file is damaged."""

    def __init__(self, file: Path | IO[bytes]) -> None:
        with _reading() as pyarrow:
            self._file = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            schema = self._file.schema_arrow
        self._types = {field.name: str(field.type) for field in schema}
        self._features: dict[str, Any] = {}
        with contextlib.suppress(LookupError, TypeError, ValueError):
            self._features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
        held = [name for name in self._types if self._holds_pictures(name)]
        # The column of the pictures. Any others hold masks, sketches and the like.
        self.column = next((name for name in held if name.lower() in _PICTURE_NAMES), held[0] if held else None)
        self.other_pictures = [name for name in held if name != self.column]
        self._batches: Iterator[Any] = iter(())
        self._batch: Any = ()
        self._start = self._group_end = 0  # the rows at which the batch starts, and its row group ends

    def close(self) -> None:
        self._file.close()

    def _holds_pictures(self, name: str) -> bool:
        kind = self._types[name]
        if kind.startswith("struct<"):
            return "bytes: " in kind and "binary" in kind and self._feature(name).get("_type", "Image") == "Image"
        return "binary" in kind and "<" not in kind and name.lower() in _PICTURE_NAMES

    def _feature(self, name: str) -> dict[str, Any]:
        """Hugging Face's description of a column, or of the items in its lists."""
        feature = self._features.get(name)
        feature = feature[0] if isinstance(feature, list) and feature else feature
        return dict(feature.get("feature", feature)) if isinstance(feature, dict) else {}

    def rows(self) -> Iterator[dict[str, Any]]:
        """Without pictures and embeddings, and with classes by their names."""
        wanted = [
            name
            for name, kind in self._types.items()
            if "binary" not in kind and not ("list<" in kind and kind.rstrip(">[]0123456789").endswith(_FLOATS))
        ]
        classes = {name: names for name in wanted if (names := self._feature(name).get("names"))}
        with _reading():
            for batch in self._file.iter_batches(columns=wanted, batch_size=4096):
                for row in batch.to_pylist():
                    if isinstance(row.get("json"), dict):  # the Hub's conversion of WebDataset shards
                        row = row.pop("json") | row
                    yield row | {name: _named(row[name], names) for name, names in classes.items()}

    def as_folder(self) -> tuple[list[str], bytes]:
        """Each picture's name, and the metadata.jsonl of the same dataset in Hugging Face's imagefolder layout."""
        rows, paths = list(self.rows()), []
        if "path: " in self._types[str(self.column)]:
            with _reading():
                cells = self._file.read(columns=[f"{self.column}.path"]).column(0).to_pylist()
            paths = [cell and cell["path"] for cell in cells]
        if not any(paths):
            paths = [next(filter(None, map(row.get, _FILE_NAMES)), None) for row in rows]
        names = [posixpath.basename(str(path).replace("\\", "/")) for path in paths]
        usable = {name.lower() for name in names if name.lower().endswith(SUFFIXES) and not name.startswith(".")}
        if len(usable) != (count := self._file.metadata.num_rows):
            names = [f"row-{row:06d}" for row in range(count)]  # a bare number would pass for a post's id
        lines = (
            json.dumps(row | {"file_name": name}, default=str)
            for row, name in zip(rows or [{}] * count, names, strict=True)
        )
        return names, "\n".join(lines).encode()

    def picture(self, row: int) -> IO[bytes]:
        """Fast when the rows are asked for in order."""
        with _reading():
            if not self._start <= row < self._group_end:
                self._enter_group(row)
            try:
                while row >= self._start + len(self._batch):
                    self._start += len(self._batch)
                    self._batch = next(self._batches).column(0)
            except BaseException:
                self._group_end = 0
                raise
            cell = self._batch[row - self._start].as_py()
        if not (data := cell["bytes"] if isinstance(cell, dict) else cell):
            raise Unusable("its row holds no picture")
        return io.BytesIO(data)

    def _enter_group(self, row: int) -> None:
        self._group_end, self._batch = 0, ()
        for group in range(self._file.num_row_groups):
            self._start = self._group_end
            self._group_end += self._file.metadata.row_group(group).num_rows
            if row < self._group_end:
                self._batches = self._file.iter_batches(_BATCH, [group], [self.column], use_threads=False)
                return


def _named(label: object, names: list[str]) -> object:
    """-1 stands for no class."""
    if isinstance(label, list):
        return [_named(each, names) for each in label]
    return names[label] if isinstance(label, int) and 0 <= label < len(names) else None
