"""Run the CUDA tests and measure the GPU figures, most important first. Repeating the command continues it."""

import argparse
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

from benchmarks import link
from benchmarks.gpu.parts import PARTS
from benchmarks.gpu.results import DONE, FAILED, NO_FIGURES, Results
from benchmarks.gpu.supervisor import Limits, Supervisor
from benchmarks.gpu.worker import Context

_CORES_A_PART = 2


def main() -> None:
    if os.name != "posix":
        sys.exit("Error: this benchmark pauses processes with signals, which Windows lacks. Run it under WSL.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    options = _options(max(1, cores // _CORES_A_PART))
    if not options.rehearse and not shutil.which("nvidia-smi"):
        sys.exit("Error: this machine has no NVIDIA card. --rehearse tries every part on the CPU.")
    work = Path(os.environ.get(link.FOLDER, link.USUAL_FOLDER)).resolve()
    context: Context
    if options.rehearse:
        print(NO_FIGURES, flush=True)
        os.environ |= _rehearsal_environment(work := work / "rehearsal")
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["benchmarks.gpu.preload"])
    else:
        # A library may start CUDA as it is imported, and a fork after that cannot use the card.
        context = multiprocessing.get_context("spawn")
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(min(cores, max(2, 2 * cores // options.jobs))))
    parts = [part for part in PARTS if part.name in options.parts or not options.parts]
    results = Results(work / ("gpu-rehearsal" if options.rehearse else "gpu"), options.rehearse, options.copy)
    if not results.missing(parts):
        print(f"Nothing is missing, so nothing runs. To start afresh, delete {work}.")
    limits = Limits(60 * options.minutes, options.jobs, 60 * options.silence)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        Supervisor(parts, results, limits, "benchmarks.gpu.machine:set_up", context).run()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        results.write()
        statuses = [results.status(part.name) for part in parts]
        print(f"\n{results.summary(parts)}\n\n{statuses.count(DONE)} of {len(parts)} parts are done: {results.folder}")
    sys.exit(int(FAILED in statuses))


def _options(jobs: int) -> argparse.Namespace:
    names = [part.name for part in PARTS]
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(names)}")
    parser.add_argument("--minutes", type=float, default=30, help="the budget of this call (%(default)s)")
    parser.add_argument("--jobs", type=int, default=jobs, help="parts that compile at once (%(default)s)")
    parser.add_argument("--silence", type=float, default=6, help="minutes without output that end a part (%(default)s)")
    parser.add_argument("--copy", type=Path, help="a folder in which to keep a copy of the results")
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU at a tiny size, with no download")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"there is no part {min(unknown)}. Choose from {', '.join(names)}.")
    if not (options.minutes > 0 and options.jobs > 0 and options.silence > 0):
        parser.error("--minutes, --jobs and --silence must be above 0.")
    return options


def _rehearsal_environment(work: Path) -> dict[str, str]:
    """rehearsal.py writes the data and the weights."""
    places = {"DATA": "inputs", "EXTRACTOR": "inputs/dinov2", "VGG": "inputs/vgg.safetensors", "CACHE": "cache"}
    places |= {"AUTOENCODER": "inputs/vae"}
    environment = {link.REHEARSING: "1", link.FOLDER: str(work), "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    return environment | {f"ANIGEN_{name}": str(work / place) for name, place in places.items()}


if __name__ == "__main__":
    main()
