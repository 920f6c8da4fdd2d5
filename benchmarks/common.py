"""What the benchmarks share: their folder, the real faces, running commands and reporting figures."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock

from anigen.training.run import Run

WORK = Path(os.environ.get("ANIGEN_BENCHMARKS", "runs/benchmarks")).resolve()
EXTRACTOR = os.environ.get("ANIGEN_EXTRACTOR", "facebook/dinov2-small")
ON_GPU = bool(shutil.which("nvidia-smi"))  # torch would say so too, but a timed baseline must not import it
FAST = () if ON_GPU else ("trainer.precision=bf16",)  # for a CPU with AVX-512 BF16
# Benchmarks may run side by side, so that they compile at once. Whatever is timed holds this.
TIMING = filelock.FileLock(Path(tempfile.gettempdir(), "anigen-benchmarks.lock"))


def run(module: str, *arguments: object) -> float:
    """`python -m module arguments`; returns its seconds, start-up included. Standard output is for figures."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True, stdout=sys.stderr)
    return time.perf_counter() - start


def run_parts(*parts: Callable[[], None], **named: Callable[[], None]) -> None:
    """Those that the command line names, or all."""
    named |= {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(named):
        sys.exit(f"There is no part {min(unknown)}. Choose from {', '.join(named)}.")
    for name in sys.argv[1:] or named:
        named[name]()


def real_data(name: str) -> Path:
    if not (path := Path(os.environ.get("ANIGEN_DATA", "absent"), name)).exists():
        sys.exit(f"Set ANIGEN_DATA to a folder that holds {name}. docs/figures.md describes it.")
    return path


def jpegs_in(archive: Path) -> list[bytes]:
    with tarfile.open(archive) as tar:
        return [file.read() for member in tar if member.name.endswith(".jpg") and (file := tar.extractfile(member))]


def faces_archive() -> Path:
    return real_data("faces/anime_faces_64.tar")


def faces() -> Path:
    """The real faces as a dataset."""
    with filelock.FileLock(WORK / "faces.lock"):
        if not (WORK / "faces" / "manifest.json").exists():
            run("data_prep", "pack", f"source={faces_archive()}", f"out={WORK / 'faces'}", "resolution=64")
    return WORK / "faces"


def train(name: str, *settings: object) -> Path:
    """Train on the faces, unless `settings` name other data. A finished run is not trained again."""
    run("benchmarks.timed_training", f"data.path={faces()}", f"run={WORK / name}", "logger=none", *settings)
    return WORK / name


def trained(name: str, *settings: object) -> Path:
    """`train`, in the fastest precision. A model that is there is taken as it is."""
    return WORK / name if (WORK / name / "export").exists() else train(name, *FAST, *settings)


def rows(folder: Path, column: str) -> list[dict[str, float]]:
    """The rows of a run's metrics.csv that have this column."""
    return [row for row in Run(folder).metrics() if column in row]


def images_per_second(folder: Path) -> float:
    return statistics.median(row["images_per_second"] for row in rows(folder, "images_per_second"))


def evaluate(folder: Path, *settings: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        run("anigen", "evaluate", f"run={folder}", f"extractor={EXTRACTOR}", f"out={out}", *settings)
        (file,) = Path(out).glob("*.json")
        return dict(json.loads(file.read_bytes()))


def report(name: str, value: float, at_most: float | None = None, at_least: float | None = None) -> None:
    verdict = ""
    if at_most is not None:
        verdict = f"{'met' if value <= at_most else 'MISSED'}: at most {at_most:.4g}"
    if at_least is not None:
        verdict = f"{'met' if value >= at_least else 'MISSED'}: at least {at_least:.4g}"
    print(f"* {name:66}{value:10.4g}  {verdict}", flush=True)
