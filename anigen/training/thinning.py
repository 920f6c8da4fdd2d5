"""Keeping few of a long run's snapshots and grids, spread over the whole run."""

import contextlib
import math
from collections.abc import Collection

from anigen.data.imaging.grids import is_our_png
from anigen.models import export
from anigen.runtime.errors import UserError
from anigen.training.run import Run


def thinned(images: Collection[int], keep: int, spared: Collection[int]) -> list[int]:
    """Those to drop. The first and the last stay, and more of the early ones, when a model changes fastest."""
    left, dropped = sorted(images), list[int]()
    while len(left) > keep and (inner := [i for i in range(1, len(left) - 1) if left[i] not in spared]):
        dropped.append(left.pop(min(inner, key=lambda i: math.sqrt(left[i + 1]) - math.sqrt(left[i - 1]))))
    return dropped


def thin(run: Run, keep: int) -> None:
    """Only a file that has the name which its own header implies counts, so a renamed copy is safe."""
    if len(files := run.snapshots().values()) <= keep:
        return
    seen = {}
    for path in (*files, run.best):
        with contextlib.suppress(UserError, OSError):
            seen[path] = round(1000 * export.describe(path).provenance.kimg)
    ours = [images for path, images in seen.items() if path == run.snapshot(images)]
    for images in thinned(ours, keep, [seen.get(run.best, 0)]):
        with contextlib.suppress(PermissionError):  # open in another program, on Windows; a later snapshot tries again
            if is_our_png(run.preview(images)):
                run.preview(images).unlink()
            run.snapshot(images).unlink()
