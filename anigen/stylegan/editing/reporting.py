"""Showing how far a search has come."""

import logging
import time
from collections.abc import Iterator, Sequence

from anigen.runtime.progress import progress

log = logging.getLogger(__name__)

_PAUSE = 10  # seconds between lines


def reported[Item](items: Sequence[Item], label: str) -> Iterator[Item]:
    """With a bar on a terminal, and otherwise a line now and then, as in a notebook or a job's log."""
    bar = progress(items, label)
    start = last = time.monotonic()
    for done, item in enumerate(bar):
        if bar.disable and done and (now := time.monotonic()) - last >= _PAUSE:
            log.info(f"{label}: {done} of {len(items)}, {(now - start) * (len(items) / done - 1):.0f} s left")
            last = now
        yield item
