"""StyleGAN on a GPU, through train.py. Name the parts to run, of 64, 256, 512, start and quality; by default all.

They can run as separate processes, which compile at once and take turns to be timed.
"""

import functools
import tempfile

from benchmarks.common import EXTRACTOR, TIMING, faces, images_per_second, report, rows, run, run_parts, train

PUBLISHED = "experiment=stylegan2_ada", "trainer.compile=true"
SECONDS_PER_KIMG = {64: 0.62, 256: 2.0, 512: None}
FD = {60: 450, 300: 150}


def speed(side: int) -> None:
    """The faces are enlarged as they are read. A row of 64 steps holds each lazy phase in its proportion."""
    folder = train(f"stylegan-{side}", *PUBLISHED, f"resolution={side}", "minutes=0.4", "log_steps=64")
    report(f"Published recipe at {side} px, s/kimg", 1000 / images_per_second(folder), SECONDS_PER_KIMG[side])
    held = max(row["memory_gb"] for row in rows(folder, "memory_gb"))
    report("  memory held by torch while training, GB", held, 4.5 if side == 256 else None)


def start() -> None:
    """A whole command of one step, so it includes a snapshot. The first fills the cache."""
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder, TIMING:
            seconds = run("anigen", "train", *PUBLISHED, f"data.path={faces()}", f"run={folder}", "kimg=0.001")
    report("Start with a warm compile cache, s", seconds, at_most=45)


def quality() -> None:
    scored = "evaluate.count=2048", f"evaluate.extractor={EXTRACTOR}"
    for row in rows(train("stylegan-default", "model=stylegan", "minutes=5", *scored), "fd"):
        seconds = round(row["seconds"])
        report(f"Default recipe: FD after {seconds} s, {row['kimg']:.0f} kimg", row["fd"], FD.get(seconds))


if __name__ == "__main__":
    run_parts(start, quality, **{str(side): functools.partial(speed, side) for side in SECONDS_PER_KIMG})
