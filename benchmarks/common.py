"""What the benchmarks share: their folder, the real faces, running commands and reporting figures."""

import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock

from anigen.pretrained.weights import WeightsFile
from anigen.runtime.errors import UserError
from anigen.training.run import Run
from benchmarks import link

WORK = Path(os.environ.get(link.FOLDER, link.USUAL_FOLDER)).resolve()
EXTRACTOR = os.environ.get("ANIGEN_EXTRACTOR", "facebook/dinov2-small")
VGG = os.environ.get("ANIGEN_VGG", "timm/vgg16.tv_in1k")
AUTOENCODER = os.environ.get("ANIGEN_AUTOENCODER", "stabilityai/sd-vae-ft-mse")
REHEARSAL = link.REHEARSING in os.environ  # it takes a GPU's branches, on the CPU
ON_GPU = REHEARSAL or bool(shutil.which("nvidia-smi"))  # not from torch, which a timed baseline must not import
FAST = () if ON_GPU else ("trainer.precision=bf16",)  # for a CPU with AVX-512 BF16
_TIMING = filelock.FileLock(Path(tempfile.gettempdir(), "anigen-benchmarks.lock"))


def sized[Value](real: Value, rehearsed: Value) -> Value:
    return rehearsed if REHEARSAL else real


def alone() -> contextlib.AbstractContextManager[object]:
    """Benchmarks may run side by side, so that they compile at once. Whatever is timed runs within this."""
    return link.turn() if link.connected() else _TIMING


def run(module: str, *arguments: object) -> float:
    """`python -m module arguments`; returns its seconds, start-up included. Standard output is for figures."""
    start = time.perf_counter()
    if REHEARSAL:
        command(module, *arguments)
    else:
        subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True, stdout=sys.stderr)
    return time.perf_counter() - start


def command(package: str, name: object, *settings: object) -> None:
    """`run`, in this process: for what is not timed, and so need not pay for the imports again."""
    from anigen.commands.cli import runner

    if name == "train":
        return _train(settings, timed=False)
    with contextlib.redirect_stdout(sys.stderr):
        runner.run(f"{package}.commands.{name}", list(map(str, settings)))


def run_parts(*parts: Callable[[], None], **named: Callable[[], None]) -> None:
    """Those that the command line names, or all."""
    named |= {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(named):
        sys.exit(f"There is no part {min(unknown)}. Choose from {', '.join(named)}.")
    for name in sys.argv[1:] or named:
        named[name]()


def real_data(name: str) -> Path:
    if not (path := Path(os.environ.get("ANIGEN_DATA", "absent"), name)).exists():
        raise link.Missing(f"Set ANIGEN_DATA to a folder that holds {name}. docs/figures.md describes it.")
    return path


def weights(name: str, variable: str, file: str = "model.safetensors") -> str:
    """`name`, once it is known to be a path here, or a model on the Hub that is cached or downloads."""
    if not Path(name).exists():
        try:
            WeightsFile(file, variable, name).path()
        except UserError:
            raise link.Missing(f"{name} is not here and does not download. Set {variable} to a copy.") from None
    return name


def extractor() -> str:
    return weights(EXTRACTOR, "ANIGEN_EXTRACTOR")


def latent() -> tuple[str, str]:
    """The settings of `model=latent`."""
    name = weights(AUTOENCODER, "ANIGEN_AUTOENCODER", "diffusion_pytorch_model.safetensors")
    return "model=latent", f"model.autoencoder={name}"


def encoding_seconds(folder: Path) -> float:
    """What a latent run spent on encoding, which is nothing if the cache had its latents."""
    return sum(map(float, re.findall(r"Encoded .* in ([\d.]+) s", (folder / "train.log").read_text("utf-8"))))


def scored() -> tuple[str, str]:
    """The settings with which a run scores its snapshots."""
    return f"evaluate.count={sized(2048, 8)}", f"evaluate.extractor={extractor()}"


def jpegs_in(archive: Path) -> list[bytes]:
    with tarfile.open(archive) as tar:
        return [file.read() for member in tar if member.name.endswith(".jpg") and (file := tar.extractfile(member))]


def faces_archive() -> Path:
    return real_data("faces/anime_faces_64.tar")


def faces() -> Path:
    """The real faces as a dataset."""
    return packed("faces", "faces/anime_faces_64.tar", 64)


def packed(name: str, source: str, resolution: int) -> Path:
    with filelock.FileLock(WORK / f"{name}.lock"):
        if not (WORK / name / "manifest.json").exists():
            command(
                "data_prep", "pack", f"source={real_data(source)}", f"out={WORK / name}", f"resolution={resolution}"
            )
    return WORK / name


def train(name: str, *settings: object) -> Path:
    """Train on the faces, unless `settings` name other data. A finished run is not trained again."""
    data = [] if any(str(each).startswith("data.path=") for each in settings) else [f"data.path={faces()}"]
    _train([*data, f"run={WORK / name}", "logger=none", *settings], timed=ON_GPU)
    return WORK / name


def _train(settings: Sequence[object], timed: bool) -> None:
    from benchmarks import rehearsal, timed_training

    values, callbacks = timed_training.composed(settings), [timed_training.Timed(alone)] if timed else []
    with contextlib.redirect_stdout(sys.stderr):
        timed_training.train(rehearsal.shrunk(values) if REHEARSAL else values, callbacks)


def trained(name: str, *settings: object) -> Path:
    """`train`, in the fastest precision."""
    return train(name, *FAST, *settings)


def rows(folder: Path, column: str) -> list[dict[str, float]]:
    """The rows of a run's metrics.csv that have this column."""
    return [row for row in Run(folder).metrics() if column in row]


def images_per_second(folder: Path) -> float:
    return statistics.median(row["images_per_second"] for row in rows(folder, "images_per_second"))


def memory_gb(folder: Path) -> float:
    """The most that torch held on the card."""
    held = [row["memory_gb"] for row in rows(folder, "memory_gb")]
    return 0 if REHEARSAL else max(held)


def evaluate(folder: Path, *settings: object) -> dict[str, Any]:
    from anigen.models import export, registry
    from anigen.models.pictures import PictureModel

    seeded = issubclass(registry.model(export.describe(Run(folder).export).family).load(), PictureModel)
    network = f"extractor={extractor()}" if seeded else f"vgg={weights(VGG, 'ANIGEN_VGG')}"
    fewer = ["count=8" if seeded else "count=2"] * REHEARSAL
    with tempfile.TemporaryDirectory() as out:
        command("anigen", "evaluate", f"run={folder}", network, f"out={out}", *settings, *fewer)
        (file,) = Path(out).glob("*.json")
        return dict(json.loads(file.read_bytes()))


def keep_grid(folder: Path) -> None:
    """Put a run's latest preview among the results."""
    link.tell("picture", str(Run(folder).export.with_name("grid.png")))


def report(name: str, value: float, at_most: float | None = None, at_least: float | None = None) -> None:
    verdict = ""
    if at_most is not None:
        verdict = f"{'met' if value <= at_most else 'MISSED'}: at most {at_most:.4g}"
    if at_least is not None:
        verdict = f"{'met' if value >= at_least else 'MISSED'}: at least {at_least:.4g}"
    if REHEARSAL:
        verdict = "not a figure"
    print(f"* {name:66}{value:10.4g}  {verdict}", flush=True)
    link.tell("figure", {"name": name, "value": float(value), "verdict": verdict})
