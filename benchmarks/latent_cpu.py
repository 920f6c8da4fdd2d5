"""model=latent beside the pixel default on a CPU: 1,000 portraits at 128 px, for the same time of training."""

import itertools
import os
import tarfile
from pathlib import Path

from benchmarks.common import WORK, encoding_seconds, evaluate, images_per_second, latent, real_data, report, train

PICTURES, MINUTES, SAMPLES = 1000, 4, 128
_ATTENTION = "model.attention=[false,false,true]"


def portraits() -> Path:
    """The first of the archive."""
    if not (path := WORK / f"portraits-{PICTURES}.tar").exists():
        WORK.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        with tarfile.open(real_data("portraits/anime_portraits_256.tar")) as whole, tarfile.open(partial, "w") as part:
            for member in itertools.islice(filter(tarfile.TarInfo.isfile, whole), PICTURES):
                part.addfile(member, whole.extractfile(member))
        partial.replace(path)
    return path


def main() -> None:
    os.environ["ANIGEN_CACHE"] = str(WORK / "latent-cpu-cache")  # or earlier runs' latents would hide the encoding
    shared = [f"data.path={portraits()}", "resolution=128", "trainer.accelerator=cpu", f"minutes={MINUTES}"]
    shared += ["snapshot_kimg=1000000"]  # only at the end
    latents = train("cpu-128-latent", *shared, *latent())
    pixel = train("cpu-128-pixel", *shared, "model.patch=2")
    coarse = train("cpu-128-coarse", *shared, "model.patch=4", "model.widths=[64,64,64]", _ATTENTION, "batch=32")

    report("Latent, minutes of encoding before training", encoding_seconds(latents) / 60)
    for name, run in {"Latent": latents, "Pixel, patch 2": pixel, "Pixel, patch 4": coarse}.items():
        scores = evaluate(run, f"count={SAMPLES}", "references=500", "device=cpu")
        report(f"{name} after {MINUTES} minutes of training, FD of {SAMPLES} samples", scores["fd"])
        report("  that of real pictures", scores["fd_real"])
        report("  recall", scores["recall"])
        report("  near copies of training pictures, %", 100 * scores["copies"])
        report("  images per second", images_per_second(run))


if __name__ == "__main__":
    main()
