"""`anigen evaluate`: a model's scores against a dataset."""

import logging
from pathlib import Path

from anigen.api.evaluating import DistributionReport, FidelityReport, evaluate
from anigen.api.settings import Evaluate, UsesModel
from anigen.models import options
from anigen.models.provenance import beside_real
from anigen.runtime.settings import Values

log = logging.getLogger(__name__)

SETTINGS = options.Listed(Evaluate, lambda: options.merged(options.of_families(), figures=False))


def main(values: Values) -> None:
    run = UsesModel.parse({"run": values["run"]}).run
    usual = (run if run.is_dir() else Path()) / "evaluations"
    report = evaluate(**values | {"out": usual if values["out"] is None else values["out"]})
    log.info(report.title)
    log.info(_distribution(report) if isinstance(report, DistributionReport) else _fidelity(report))
    log.info(f"Wrote {report.files[0]} and {report.files[1].name}")


def _distribution(report: DistributionReport) -> str:
    scores = report.scores
    text = (
        f"FD         {scores['fd']:.1f}{beside_real(scores)}\n"
        f"KID        {scores['kid']:.3f}\n"
        f"Precision  {scores['precision']:.3f}\n"
        f"Recall     {scores['recall']:.3f}\n"
        f"Nearest    {scores['nearest']:.3f} from a training picture (real pictures: {scores['nearest_real']:.3f})\n"
        f"Copies     {scores['copies']:.1%} (real pictures: {scores['copies_real']:.1%})"
    )
    if "adherence" in scores:
        text += (
            f"\nAdherence  {scores['adherence']:.1%} of the tags show (real pictures: {scores['adherence_real']:.1%})"
        )
    return text


def _fidelity(report: FidelityReport) -> str:
    lines = []
    for resolution, table in report.scores.items():
        lines.append(f"\n{resolution:24}{'PSNR':>8}{'SSIM':>8}{'LPIPS':>8}")
        lines += [f"{name:24}{row['psnr']:8.2f}{row['ssim']:8.3f}{row['lpips']:8.3f}" for name, row in table.items()]
    return "\n".join(lines)
