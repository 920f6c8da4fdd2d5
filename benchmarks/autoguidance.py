"""Autoguidance at 32 px: the same seeds with and without it, scored by `anigen evaluate`."""

from pathlib import Path

from benchmarks.common import evaluate, report, run_parts, train

_COUNTS = "count=256", "references=256"


def base() -> Path:
    """Also the model that fine_tuning.py starts from."""
    return train("guided", "resolution=32", "kimg=48", "snapshot_kimg=48")


def distance() -> None:
    plain, guided = (evaluate(base(), *_COUNTS, *options) for options in (["autoguidance=1"], []))
    for name, scores in (("Without autoguidance", plain), ("With it", guided)):
        for measure in ("fd", "precision", "recall"):
            report(f"{name}: {measure}", scores[measure])
    report("Autoguidance lowers FD by, %", 100 * (1 - guided["fd"] / plain["fd"]), at_least=25)


if __name__ == "__main__":
    run_parts(distance)
