"""model=latent beside the pixel default on a CPU: 1,000 portraits at 128 px, for the same time of training."""

import itertools
import os
import re
import tarfile
from pathlib import Path

from anigen.diffusion.latent.config import AUTOENCODER
from benchmarks.common import WORK, evaluate, images_per_second, real_data, report, train

PICTURES, MINUTES, SAMPLES = 1000, 4, 256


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
    autoencoder = f"model.autoencoder={os.environ.get('ANIGEN_AUTOENCODER', AUTOENCODER)}"
    latent = train("cpu-128-latent", *shared, "model=latent", autoencoder)
    pixel = train("cpu-128-pixel", *shared)

    encodings = re.findall(r"Encoded .* in ([\d.]+) s", (latent / "train.log").read_text("utf-8"))
    report("Latent, minutes of encoding before training", sum(map(float, encodings)) / 60)
    for name, run in {"Latent": latent, "Pixel": pixel}.items():
        scores = evaluate(run, f"count={SAMPLES}", "device=cpu")
        report(f"{name} after {MINUTES} minutes of training, FD of {SAMPLES} samples", scores["fd"])
        report("  recall", scores["recall"])
        report("  near copies of training pictures, %", 100 * scores["copies"])
        report("  images per second", images_per_second(run))


if __name__ == "__main__":
    main()
