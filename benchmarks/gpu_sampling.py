"""Four pictures from Anime-Elite's network at 96 px: 20 steps against its 200 steps of DDIM."""

import time

import anigen
from benchmarks.common import TIMING, WORK, report, run, train
from benchmarks.published import AnimeElite, warm_seconds

PROMPT = "blue hair, red eyes"
SOLVER = "dpm++"  # deterministic, like the DDIM that it is compared with


def main() -> None:
    eager = "trainer.compile=false", "trainer.graph=false"
    folder = train("elite-one-step", "experiment=anime_elite", "kimg=0.016", *eager)
    model = anigen.load(folder)
    published = AnimeElite(model.device)
    with TIMING:
        published.sample(steps=2)
        start = time.perf_counter()
        published.sample().cpu()
        theirs = time.perf_counter() - start
        start = time.perf_counter()
        model.sample(PROMPT, seeds="0-3", solver=SOLVER)
        first = time.perf_counter() - start
        ours = warm_seconds(lambda: model.sample(PROMPT, seeds="0-3", solver=SOLVER), model.device, repeats=5)
    settings = f"run={folder}", f"prompt={PROMPT}", "seeds=0-3", f"out={WORK / 'samples'}", "overwrite=true"
    report("Four pictures, published sampler, s", theirs)
    report("Four pictures, anigen, s", ours)
    report("  times as fast", theirs / ours, at_least=20)
    report("  the first call, which records the graphs, s", first)
    report("  the whole of sample.py, imports included, s", run("anigen", "sample", *settings))


if __name__ == "__main__":
    main()
