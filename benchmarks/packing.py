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
    equal_names()


def equal_names() -> None:
    """A table of full paths from another machine, whose file names are all the same or all different."""
    seconds = []
    for name in ("0", "{}"):
        with tempfile.TemporaryDirectory() as work:
            paths = [f"{i}/{name.format(i)}.png" for i in range(5000)]
            for i, path in enumerate(paths):
                Path(work, "source", path).parent.mkdir(parents=True)
                Image.new("RGB", (16, 16), i).save(Path(work, "source", path))
            rows = "".join(f"/elsewhere/{path},smile\n" for path in paths)
            Path(work, "source", "tags.csv").write_text(f"file,tags\n{rows}", "utf-8")
            seconds.append(run("data_prep", "pack", f"source={work}/source", f"out={work}/out", "resolution=16"))
    report("5,000 pictures of one name, in a table: pack, s", seconds[0], at_most=1.5 * seconds[1])


if __name__ == "__main__":
    usual_script(*sys.argv[1:]) if sys.argv[1:] else main()
