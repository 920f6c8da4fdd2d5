"""Recognising what anigen itself wrote into a source: a dataset's reports, a run's folder, a sheet of samples."""

import contextlib
import io
import json
import posixpath
import re

from PIL import Image

from anigen.data.imaging.images import Unusable
from anigen.data.sources import READ_ERRORS, Entry

REASON = "written by anigen"

_HEAD_BYTES, _PNG_TEXT_BYTES = 512, 2**18
_TABLE_HEADERS = re.compile(
    "source reason|key digest|stage count|source label x1 y1 x2 y2 score detector digest"
    "|key source score|key decision source|source score detections|job metric value status|kimg seconds.*"
)
_OF_DATASET = (
    r"sheet\.png|(rejected|funnel|digests|detections)\.csv|ranking\.\w+|(manifest|exclusions)\.json|review\.html"
    r"|index(-\w+)?\.(npy|txt)|ledger\.sqlite.*|shard-[\w-]+\.tar(/.*)?|\.lock"
)
# A file that shows what its folder is: how its first bytes look, and the paths beside it that are anigen's.
# Sheets in these places need not carry the mark of a sheet.
_MARKERS = {
    "config.yaml": (rb"^# Written by anigen", ".*"),
    "manifest.json": (rb'"anigen_dataset"', _OF_DATASET),
    "ranking.csv": (rb"^key,source,score", r"ranking\.\w+"),
    "sweep.csv": (rb"^job,metric,value", r"sweep\.png"),
    "decisions.csv": (rb"^key,decision,source", r"sheet\.png"),
    "model.safetensors": (rb'"anigen"', r"grid\.png"),
    "reals.png": (rb"^\x89PNG", r"reals\.png|\d{6}\.\d{3}\.png"),
    "detector.pt": (rb"^PK", r"training/.*|report\.json"),
}
_EVALUATION = re.compile(r"\d{6}\.\d{3}-[0-9a-f]{8}(-\w+\.png|\.json)")
_SHEET_NAMES = "grid.png", "strip.png"
_ANIMATIONS = r"(clip|loop)\.(gif|mp4|webp)"


class OwnFiles:
    """Show it every file of a source with `notice`; it then tells which names are anigen's."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._beside: dict[str, set[str]] = {}  # by folder, patterns of the paths within it

    def notice(self, entry: Entry) -> None:
        folder, name = posixpath.split(entry.name)
        if name not in _MARKERS and not name.lower().endswith((".png", ".csv")):
            return
        with contextlib.suppress(Unusable, *READ_ERRORS), entry.open() as file:
            head = file.read(_HEAD_BYTES)
            if name in _MARKERS and re.search(_MARKERS[name][0], head):
                self._beside.setdefault(folder, set()).add(_MARKERS[name][1])
            if name.lower().endswith(".csv") and _is_report(head):
                self._names.add(entry.name)
            elif re.search(b"Xt(Software|parameters)", head) and _is_sheet(name, head + file.read(_PNG_TEXT_BYTES)):
                self._names.add(entry.name)
                self._beside.setdefault(folder, set()).add(_ANIMATIONS)

    def __contains__(self, name: str) -> bool:
        parts = name.split("/")
        if name in self._names or _EVALUATION.fullmatch(parts[-1]):
            return True
        return any(
            re.fullmatch(pattern, "/".join(parts[depth:]))
            for depth in range(len(parts) if self._beside else 0)
            for pattern in self._beside.get("/".join(parts[:depth]), ())
        )


def _is_report(head: bytes) -> bool:
    """By its header, even after a spreadsheet has saved it with other delimiters."""
    header = next(iter(head.splitlines()), b"")
    return bool(_TABLE_HEADERS.fullmatch(b" ".join(re.findall(rb"\w+", header)).decode()))


def _is_sheet(name: str, start: bytes) -> bool:
    """Without a Software chunk, the settings that a sheet records give it away."""
    try:
        with Image.open(io.BytesIO(start), formats=["PNG"]) as picture:
            text = picture.info
        if text.get("Software") == "anigen sheet" or text.get("parameters") == "anigen contact sheet":
            return True
        settings = json.loads(text.get("parameters", ""))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    return isinstance(settings, dict) and "model" in settings and ("seeds" in settings or name in _SHEET_NAMES)
