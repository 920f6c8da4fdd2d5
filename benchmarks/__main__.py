"""`python -m benchmarks`: each feature as users call it, start-up included, beside a baseline in the same run.

Words on the command line choose the rows whose names hold any of them. Quality has benchmarks of its own.
"""

import subprocess
import sys
import tempfile
import time

from benchmarks import rows
from benchmarks.common import TIMING


def seconds(line: rows.Line, row: rows.Row) -> float:
    with tempfile.TemporaryDirectory() as out:
        row.prepare(out)
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *(str(word).replace(rows.OUT, out) for word in line)],
            capture_output=True,
            text=True,
            env=rows.environment(out),
        )
        if done.returncode:
            sys.exit(f"{row.name} failed:\n{done.stderr}")
        return time.perf_counter() - start


def main(words: list[str]) -> None:
    print("| Feature and input | anigen, s | Baseline | Its time, s | Times as fast |\n|---|---|---|---|---|")
    for row in rows.all_rows():
        if not words or any(word in row.name for word in words):
            with TIMING:
                ours, theirs = seconds(row.ours, row), seconds(row.theirs, row)
            print(f"| {row.name} | {ours:.1f} | {row.baseline} | {theirs:.1f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
