"""Finding planted junk, and what pruning it does to FD.

Name the parts to run, of pretrained, junk, joined, scale and rounds; by default all.
All but the first train a GAN: with a GPU, the default size at 64 px; without, `tiny` at 32 px.
"""

import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import data_prep
from anigen.data.imaging.tensors import to_tensor
from anigen.data.loading.opening import open_dataset
from anigen.metrics.outliers import Mahalanobis
from benchmarks.common import (
    EXTRACTOR,
    ON_GPU,
    WORK,
    alone,
    evaluate,
    extractor,
    faces,
    report,
    run,
    run_parts,
    sized,
    train,
)
from benchmarks.junk import HELD_OUT, LATER, SOURCES, TUNED, UNTUNED, planted, with_junk

SIDE, NAME = (64, "base") if ON_GPU else (32, "tiny")
SCORES = "combined", "neighbours", "mahalanobis", "low_logit", "both_logits"

type Scored = Sequence[tuple[str, float]]  # each sample's source and score


def judge(name: str, rankings: Sequence[Scored], **groups: Sequence[str]) -> tuple[float, float]:
    """Prints the AUROC and the share within the worst 5%, of each group and kind. Returns those of all junk."""
    junk: dict[str, list[tuple[float, bool]]] = {}
    for ranking in rankings:
        kinds, scores = np.array([source.partition("-")[0] for source, _ in ranking]), np.array([s for _, s in ranking])
        clean, line = scores[kinds == "face"], np.quantile(scores, 0.95)
        for kind, score in zip(kinds[kinds != "face"], scores[kinds != "face"], strict=True):
            junk.setdefault(str(kind), []).append(((score > clean).mean(), score > line))

    def measured(kinds: Iterable[str]) -> tuple[float, float]:
        auroc, found = np.mean([each for kind in kinds for each in junk[kind]], 0)
        return float(auroc), float(found)

    groups = {"all": list(junk)} | groups | {kind: [kind] for kind in sorted(junk)}
    print(f"* {name}:", ", ".join("{} {:.3f} {:.0%}".format(group, *measured(groups[group])) for group in groups))
    return measured(junk)


def ranked(data: Path, **settings: Any) -> Scored:
    result = data_prep.rank(data=data, out=WORK / "ranked", extractor=EXTRACTOR, **settings)
    return [(row.source, row.score) for row in result.ranked]


def new_junk(side: int, name: str, kinds: Sequence[str] = HELD_OUT, **settings: Any) -> None:
    extractor()
    rankings = [ranked(with_junk(side, kinds, seed), **settings) for seed in range(5)]
    auroc, found = judge(name, rankings)
    report(f"{name}: AUROC", auroc, at_least=0.98)
    report("  junk within the worst 5%, %", 100 * found, at_least=90)


def pretrained() -> None:
    for side in SOURCES:
        new_junk(side, f"Kinds that were tuned on last, at {side} px", LATER)
        new_junk(side, f"New kinds at {side} px")


def joined() -> None:
    gan = trained_on_junk()[1]
    new_junk(64, "New kinds, with a GAN", run=gan)
    new_junk(64, "New kinds, by the GAN alone", run=gan, pretrained=False)


def trained_on_junk() -> tuple[Path, Path]:
    """The dataset and the run. A rehearsal's few pictures need a larger share to hold every kind."""
    data, budget = planted(sized(0.03, 0.9), SIDE), "kimg=200" if ON_GPU else "minutes=12"
    return data, train(f"junk-{NAME}", "model=stylegan", f"data.path={data}", budget)


def junk() -> None:
    data, gan = trained_on_junk()
    groups = {"tuned": TUNED, "untuned": UNTUNED}
    for score in SCORES:
        auroc, found = judge(score, [ranked(data, run=gan, score=score, pretrained=False)], **groups)
        if score == SCORES[0]:
            report("The discriminator's AUROC", auroc, at_least=0.97 if ON_GPU else 0.9)
            report("  junk within the worst 5%, %", 100 * found, at_least=80 if ON_GPU else None)

    dataset = open_dataset(str(data))
    thumbnails = F.adaptive_avg_pool2d(to_tensor(dataset.hold()[0]).float(), 16).flatten(1)
    distances = Mahalanobis(thumbnails)(thumbnails, torch.arange(len(dataset))).tolist()
    judge("16 px thumbnails", [[(dataset.identity(i)[1], each) for i, each in enumerate(distances)]], **groups)
    extractor()
    judge("pretrained", [ranked(data)], **groups)
    judge("joined", [ranked(data, run=gan)], **groups)


def scale() -> None:
    """The same shard, named many times, as other tools' data."""
    (data, gan), seconds = trained_on_junk(), []
    for copies in sized((4, 40), (1, 2)):
        with tempfile.TemporaryDirectory() as folder, alone():
            for i in range(copies):
                Path(folder, f"{i}.tar").symlink_to(data / "shard-000000.tar")
            line = "rank", f"run={gan}", f"data={folder}", f"out={folder}/out", "pretrained=false"
            seconds.append(run("data_prep", *line))
    report("Ranking 20,000, s", seconds[0])
    report("Ranking 200,000, s", seconds[1], at_most=11 * seconds[0])


def rounds() -> None:
    """Both branches continue one checkpoint. Five rounds of 2% can take all of the 10% of junk."""
    start, every, end = sized((200, 50, 1000), (0.004, 0.004, 0.012)) if ON_GPU else (40, 4, 80)
    extractor()  # without it, there is nothing to train for
    for seed in range(sized(3, 1) if ON_GPU else 1):
        common = "model=stylegan", f"data.path={planted(0.1, SIDE)}", f"seed={seed}"
        trunk = train(f"rounds-{seed}", *common, f"kimg={start}")
        pruning = "prune=rounds", f"prune.fraction={sized(0.02, 0.1)}", f"prune.every_kimg={every}"
        for name, settings in (("without", ()), ("with", pruning)):
            if not (branch := WORK / f"rounds-{seed}-{name}").exists():
                shutil.copytree(trunk, branch)
            train(branch.name, *common, f"kimg={end}", *settings)
            counts = () if ON_GPU else ("count=1000", "references=1000")
            report(
                f"Seed {seed}, {name} pruning: FD to the clean faces",
                evaluate(branch, f"data={faces()}", *counts)["fd"],
            )
        dropped = (branch / "pruning" / "decisions.csv").read_text(encoding="utf-8").splitlines()[1:]
        report(
            "  share of the pruned that is junk, %", 100 * sum(",face-" not in row for row in dropped) / len(dropped)
        )


if __name__ == "__main__":
    run_parts(pretrained, junk, joined, scale, rounds)
