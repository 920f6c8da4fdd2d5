"""`crop` with the cascade: beside the published recipe, on one core and two, and on ten times the files. Linux only.

The published recipe starts a process for each picture, and then ImageMagick, which must be installed, for each crop.
"""

import io
import json
import os
import random
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageEnhance

from benchmarks.common import WORK, faces_archive, jpegs_in, real_data, report

PAGES, BASELINE_PAGES, MIN_FACE = 4240, 106, 128
ONE_PICTURE = """
import sys, cv2
picture = cv2.imread(sys.argv[2])
grey = cv2.equalizeHist(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY))
faces = cv2.CascadeClassifier(sys.argv[1]).detectMultiScale(grey, 1.1, 5, minSize=(int(sys.argv[4]),) * 2)
for i, (x, y, w, h) in enumerate(faces):
    rows = slice(max(0, y - h * 6 // 10), y + h * 13 // 10)
    cv2.imwrite(f"{sys.argv[3]}-{i}.png", picture[rows, max(0, x - w * 9 // 20) : x + w * 29 // 20])
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # of the largest process


def timed(*line: object, cores: int = 1) -> Cost:
    """With a cache of its own, so that no detection is reused."""
    shutil.rmtree(WORK / "cache", ignore_errors=True)
    pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])), *map(str, line)]
    start = time.perf_counter()
    process = subprocess.Popen(
        pinned, stdout=subprocess.DEVNULL, env=os.environ | {"ANIGEN_CACHE": str(WORK / "cache")}
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, line
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def varied(archive: Path, count: int, side: int | None = None) -> Path:
    """The archive's pictures again and again, each trimmed and shaded at random, so that few are duplicates."""
    folder, rng = WORK / f"{archive.stem}-{count}", random.Random(0)
    if folder.exists():
        return folder
    files = jpegs_in(archive)
    for i in range(count):
        picture = Image.open(io.BytesIO(files[i % len(files)])).convert("RGB")
        left, top = (rng.randrange(length // 16) for length in picture.size)
        picture = ImageEnhance.Brightness(picture.crop((left, top, *picture.size))).enhance(rng.uniform(0.6, 1.2))
        if side:  # a face with room around it
            picture, face = Image.new("RGB", (side, side), "white"), picture
            picture.paste(face, (side // 4, side // 4))
        (folder / f"{i // 1000:04d}").mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{i // 1000:04d}" / f"{i}.jpg", quality=90)
    return folder


def ours(source: Path, *settings: str, cores: int) -> Cost:
    shutil.rmtree(WORK / "cropped", ignore_errors=True)
    cascade = "detector=cascade", f"detector.weights={real_data('models/lbpcascade_animeface.xml')}"
    line = sys.executable, "-m", "data_prep", "crop", f"source={source}", f"out={WORK / 'cropped'}"
    return timed(*line, *cascade, *settings, cores=cores)


def published_cpu_seconds(source: Path) -> float:
    """For each picture. It has no start-up to spread, so a part of the pictures gives the same figure."""
    out, cascade, total = WORK / "published", real_data("models/lbpcascade_animeface.xml"), 0.0
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    for i in range(BASELINE_PAGES):
        total += timed(
            sys.executable, "-c", ONE_PICTURE, cascade, source / "0000" / f"{i}.jpg", out / str(i), MIN_FACE
        ).cpu_seconds
    for path in list(out.glob("*.png")):
        resize = "-resize", "512x512", "-gravity", "center", "-extent", "512x512", "-quality", 95
        total += timed("convert", path, *resize, path.with_suffix(".jpg")).cpu_seconds
    return total / BASELINE_PAGES


def dump(posts: int) -> Path:
    """Posts for the first pages, among many others."""
    record = json.loads(real_data("formats/danbooru/dump_danbooru20xx.jsonl").read_bytes())
    with (path := WORK / f"posts-{posts}.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record | {"id": str(i), "md5": ""}) + "\n" for i in range(posts))
    return path


def with_dumps() -> None:
    pages = varied(real_data("illustrations/pepper_and_carrot.tar"), BASELINE_PAGES)
    for posts in (100_000, 1_000_000):
        cost = ours(pages, f"metadata={(path := dump(posts))}", "solo=false", "resolution=128", cores=1)
        path.unlink()
        report(f"{BASELINE_PAGES} pages with a dump of {posts:,} posts, s", cost.seconds)
        report("  MB", cost.megabytes)


def main() -> None:
    pages = varied(real_data("illustrations/pepper_and_carrot.tar"), PAGES)
    one, two = (ours(pages, f"detector.min_size={MIN_FACE}", cores=cores) for cores in (1, 2))
    theirs = published_cpu_seconds(pages)
    report("Published recipe, CPU ms a page", 1000 * theirs)
    report("crop, CPU ms a page", 1000 * one.cpu_seconds / PAGES)
    report("  times the pages per CPU-second", theirs * PAGES / one.cpu_seconds, at_least=4)
    report("  from one core to two", one.seconds / two.seconds, at_least=1.8)

    few, many = (ours(varied(faces_archive(), n, 128), "crop=face", "resolution=64", cores=2) for n in (2000, 20_000))
    report("2,000 small pictures, s", few.seconds)
    report("20,000, s", many.seconds, at_most=11 * few.seconds)
    report("2,000: the largest process, MB", few.megabytes)
    report("20,000, MB", many.megabytes, at_most=1.25 * few.megabytes)
    with_dumps()


if __name__ == "__main__":
    main()
