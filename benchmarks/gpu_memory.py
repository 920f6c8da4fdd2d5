"""The default at 256 px, with the allocator capped so that CUDA's own share still fits in 8 GB."""

from benchmarks.common import images_per_second, report, train


def main() -> None:
    run = train("256px", "resolution=256", "trainer.memory_gb=7", "data.cache_gb=0", "kimg=1.6", "log_steps=20")
    speed, bare = images_per_second(run), float((run / "bare_step_seconds").read_text())
    report("256 px: peak memory held by torch, previews included, GB", int((run / "peak_bytes").read_text()) / 1e9, 7)
    report("  images per second, without compiling", speed)
    report("  share of a step spent in the uncached loader and Lightning, %", 100 * (1 - bare * speed / 16), at_most=5)


if __name__ == "__main__":
    main()
