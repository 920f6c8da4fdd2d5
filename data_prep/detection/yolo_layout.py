"""What YOLO's label files do not say themselves: the classes' names, and whether long lines are poses or outlines."""

import contextlib
import functools
import itertools
import logging
import math
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from anigen.data.imaging.images import Unusable
from anigen.data.metadata import tag_files
from anigen.data.sources import Entry
from anigen.runtime.errors import UserError

log = logging.getLogger(__name__)

_CLASS_LISTS = "classes.txt", "obj.names", "labels.txt"
_SAMPLED_LINES = 500


def is_label_file(data: bytes) -> bool:
    return not data.strip() or bool(tag_files.YOLO_LINE.search(data.replace(b"\0", b"").decode(errors="ignore")))


class YoloLayout:
    def __init__(self, files: Sequence[Entry]) -> None:
        self._files = [file for file in files if not file.hidden]

    @functools.cached_property
    def classes(self) -> list[str]:
        for names in (each.get("names") for each in self._descriptions()):
            if isinstance(names, dict):
                return [str(names.get(i, i)) for i in range(len(names))]
            if isinstance(names, list):
                return list(map(str, names))
        return []

    @functools.cached_property
    def keypoints(self) -> int:
        """How many numbers follow a pose's box. 0 where long lines are outlines."""
        for shape in (each.get("kpt_shape") for each in self._descriptions()):
            if isinstance(shape, list):
                return math.prod(map(int, shape))
        lines = list(itertools.islice(self._long_lines(), _SAMPLED_LINES))
        if len(set(map(len, lines))) != 1:  # outlines differ in length
            return 0
        values = np.array(lines)
        if not (count := next((each.shape[1] - 4 for each in (values, values[:, :-1]) if _are_poses(each)), 0)):
            return 0  # with a score or without
        log.warning("Took YOLO's labels for poses. If they are outlines, put kpt_shape: [0] in data.yaml.")
        return count

    def _descriptions(self) -> Iterator[dict[str, Any]]:
        for file in self._files:
            name = posixpath.basename(file.name).lower()
            try:
                if name in _CLASS_LISTS:
                    yield {"names": tag_files.decode(file.read()).strip().splitlines()}
                elif name.endswith((".yaml", ".yml")) and isinstance(found := yaml.safe_load(file.read()), dict):
                    yield found
            except (Unusable, yaml.YAMLError) as error:
                raise UserError(f"Cannot read the classes in {file.name}: {error}.") from None

    def _long_lines(self) -> Iterator[list[float]]:
        for file in (file for file in self._files if file.name.lower().endswith(".txt")):
            with contextlib.suppress(Unusable, ValueError):
                for line in filter(tag_files.YOLO_LINE.fullmatch, tag_files.decode(file.read()).splitlines()):
                    if len(values := list(map(float, line.split()[1:]))) > 5:
                        yield values


def _are_poses(lines: NDArray[np.float64]) -> bool:
    """Keypoints have visibilities of 0, 1 or 2; or they lie in the box, and its size, taken for a point, does not."""
    centres, sizes, rest = lines[:, None, :2], lines[:, None, 2:4], lines[:, 4:]
    shapes = [rest.reshape(len(lines), -1, each) for each in (3, 2) if not rest.shape[1] % each]
    if not rest.shape[1] % 3 and np.isin(flags := rest[:, 2::3], (0, 1, 2)).all() and (flags == 2).any():
        return True
    if rest.shape[1] == 4 and np.allclose(lines[:, :2] + rest[:, :2], lines[:, 2:4] + rest[:, 2:], atol=0.01):
        return False  # the corners of oriented boxes
    seen = (each[..., :2] for each in shapes)  # an unseen keypoint is at 0 0
    inside = any(((np.abs(xy - centres) <= 0.55 * sizes).all(2) | ~xy.any(2)).mean() > 0.95 for xy in seen)
    return inside and bool((np.abs(sizes - centres) > sizes / 2).any(2).mean() > 0.3)
