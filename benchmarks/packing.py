"""`pack` on small and on large pictures, beside the usual script: Pillow and webdataset's writer in one process."""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.common import faces_archive, real_data, report, run


def usual_script(source: str, out: str, side: str, suffix: str) -> None:
    from webdataset import TarWriter

    with Path(out).open("wb") as file, TarWriter(file) as writer:
        for number, path in enumerate(sorted(Path(source).rglob("*.jpg"))):
            picture = ImageOps.fit(Image.open(path).convert("RGB"), (int(side),) * 2, Image.Resampling.LANCZOS)
            writer.write({"__key__": f"{number:06d}", suffix: picture, "json": {"source": path.name}})


def main() -> None:
    pages = real_data("illustrations/pepper_and_carrot.tar")
    for name, archive, copies, side, suffix in (
        ("faces", faces_archive(), 4, 64, "png"),
        ("pages", pages, 20, 256, "jpg"),
    ):
        with tempfile.TemporaryDirectory() as work, tarfile.open(archive) as tar:
            source = Path(work, "source")
            tar.extractall(source / "0", filter="data")
            for copy in range(1, copies):
                shutil.copytree(source / "0", source / str(copy))
            count = len(list(source.rglob("*.jpg")))
            ours = run("data_prep", "pack", f"source={source}", f"out={work}/out", f"resolution={side}")
            theirs = run("benchmarks.packing", source, f"{work}/usual.tar", side, suffix)
        report(f"{count:,} {name} to {side} px: pack, s", ours, at_most=theirs)


if __name__ == "__main__":
    usual_script(*sys.argv[1:]) if sys.argv[1:] else main()
