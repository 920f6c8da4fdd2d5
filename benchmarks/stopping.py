"""The stopping rule on a CPU: a small diffusion model, without augmentation, learns 176 faces until it memorises."""

from anigen.models import export
from anigen.training.run import Run
from benchmarks.common import WORK, extractor, faces_archive, jpegs_in, report, rows, train

FACES, HELD_OUT, SAMPLES = 240, 64, 64
NETWORK = "model.widths=[32,64]", "model.attention=[false,true]", "model.augment=0", "model.dropout=0"


def main() -> None:
    if not (faces := WORK / f"faces-{FACES}").exists():
        (partial := faces.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        for number, picture in enumerate(jpegs_in(faces_archive())[:FACES]):
            (partial / f"{number}.jpg").write_bytes(picture)
        partial.replace(faces)
    scored = f"evaluate.count={SAMPLES}", f"evaluate.held_out={HELD_OUT}", f"evaluate.extractor={extractor()}"
    settings = f"data.path={faces}", "resolution=16", "trainer.accelerator=cpu", "snapshot_kimg=8"
    run = train("stopping", *settings, *NETWORK, *scored)
    for row in (scores := rows(run, "fd")):
        report(f"FD at {row['kimg']:g} kimg", row["fd"])
        report("  near copies of training pictures, %", 100 * row["copies"])
    report("FD of real pictures", scores[-1]["fd_real"])
    report("The run ended at, kimg", scores[-1]["kimg"])
    report("The export is from, kimg", export.describe(Run(run).export).provenance.kimg)


if __name__ == "__main__":
    main()
