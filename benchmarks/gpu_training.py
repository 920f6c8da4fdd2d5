"""Anime-Elite's network at 96 px and batch 16: the fast step against the published, eager one."""

import torch

from benchmarks.common import TIMING, images_per_second, report, train
from benchmarks.published import AnimeElite


def main() -> None:
    published = AnimeElite(torch.device("cuda"))
    with TIMING:
        eager = published.step_seconds()
    report("Anime-Elite, published step, ms", 1000 * eager)
    run = train("elite-compiled", "experiment=anime_elite", "trainer.compile=true", "kimg=2.4", "log_steps=25")
    ours, bare = 16 / images_per_second(run), float((run / "bare_step_seconds").read_text())
    report("Anime-Elite through train.py, ms", 1000 * ours)
    report("  times the published steps per second", eager / ours, at_least=2.5)
    report("  share of a step spent in the loader and Lightning, %", 100 * (1 - bare / ours), at_most=5)


if __name__ == "__main__":
    main()
