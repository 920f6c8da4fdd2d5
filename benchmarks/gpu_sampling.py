"""Four pictures from Anime-Elite's network at 96 px: the default sampler against its 200 steps of DDIM."""

import time

import anigen
from benchmarks.common import TIMING, WORK, images_per_second, report, run, train
from benchmarks.published import AnimeElite, warm_seconds

PROMPT = "blue hair, red eyes"


def main() -> None:
    folder = train("elite-graph", "experiment=anime_elite", "trainer.compile=false", "kimg=0.8", "log_steps=10")
    model = anigen.load(folder)
    published = AnimeElite(model.device)
    with TIMING:
        published.sample(steps=2)
        start = time.perf_counter()
        published.sample().cpu()
        theirs = time.perf_counter() - start
        start = time.perf_counter()
        model.sample(PROMPT, seeds="0-3")
        first = time.perf_counter() - start
        ours = warm_seconds(lambda: model.sample(PROMPT, seeds="0-3"), model.device, repeats=5)
    settings = f"run={folder}", f"prompt={PROMPT}", "seeds=0-3", f"out={WORK / 'samples'}", "overwrite=true"
    report("Anime-Elite through train.py, CUDA graph without compiling, ms", 16_000 / images_per_second(folder))
    report("Four pictures, published sampler, s", theirs)
    report("Four pictures, anigen, s", ours)
    report("  times as fast", theirs / ours, at_least=20)
    report("  the first call, which records the graphs, s", first)
    report("  the whole of sample.py, imports included, s", run("anigen", "sample", *settings))


if __name__ == "__main__":
    main()
