"""The default recipe on the real faces at 64 px, for five minutes. Further arguments go to train.py."""

import sys

from anigen.metrics.neighbours import MEMORISING
from benchmarks.common import EXTRACTOR, images_per_second, report, rows, train

TARGETS = {60: 120, 300: 50}


def main() -> None:
    run = train("faces-64", "minutes=5", "evaluate.count=2048", f"evaluate.extractor={EXTRACTOR}", *sys.argv[1:])
    for row in rows(run, "fd"):
        seconds = round(row["seconds"])
        report(f"FD after {seconds} s, {row['kimg']:.0f} kimg", row["fd"], TARGETS.get(seconds))
    for name in ("kid", "precision", "recall", "nearest", "nearest_real"):
        report(f"  {name}", row[name])
    report("  copies", row["copies"], at_most=MEMORISING)
    speed, bare = images_per_second(run), float((run / "bare_step_seconds").read_text())
    report("Images per second", speed)
    report("  share of a step spent in the loader and Lightning, %", 100 * (1 - bare * speed / 64), at_most=5)


if __name__ == "__main__":
    main()
