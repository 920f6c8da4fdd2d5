"""Starting from the export of autoguidance.py's model. Name the parts to run, of scarf, frame, plain and enlarging."""

import random
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image

import anigen
from anigen.data.loading.opening import open_dataset
from anigen.metrics.evaluation import Evaluator
from anigen.pretrained.features import Extractor
from anigen.training.run import Run
from benchmarks import autoguidance, styles
from benchmarks.common import WORK, evaluate, extractor, faces, report, run_parts, train
from benchmarks.conditioning import drawn, probe
from benchmarks.hair import HairProbe

TRIGGER = "my style"
_PICTURES, _SAMPLES, _SCORED = 32, 48, 96


def style_folder(style: styles.Style) -> Path:
    """Untagged pictures."""
    if not (folder := WORK / f"{style.name}-pictures").exists():
        dataset = open_dataset(str(faces()), (32, 32))
        chosen = random.Random(style.name).sample(range(len(dataset)), _PICTURES)
        folder.mkdir()
        for i, picture in enumerate(style.applied(torch.from_numpy(dataset.read(chosen)[0]))):
            Image.fromarray(picture.numpy()).save(folder / f"{i}.png")
    return folder


def obeyed(run: Path, judge: HairProbe, style: styles.Style) -> float:
    wanted = judge.colours * (_SAMPLES // len(judge.colours))
    pictures = drawn(anigen.load(run), [[tag] for tag in wanted], f"{run.name}-old")
    report(f"{run.name}: old prompts that show the style, %", 100 * float(style.shows(pictures).float().mean()))
    report(f"{run.name}: hair colours obeyed, %", share := 100 * _matches(judge(pictures), wanted).mean().item())
    return share


def combined(run: Path, judge: HairProbe, style: styles.Style) -> float:
    pictures = drawn(anigen.load(run), [[TRIGGER, "blue hair"]] * _SAMPLES, f"{run.name}-new")
    shown, blue = style.shows(pictures), _matches(judge(style.hidden(pictures)), ["blue hair"] * _SAMPLES)
    report(f"{run.name}: the style shows, %", 100 * float(shown.float().mean()))
    return 100 * float((shown * blue).mean())


def _matches(found: list[str], wanted: list[str]) -> torch.Tensor:
    return torch.tensor(list(map(str.__eq__, found, wanted))).float()


def _compare(name: str, style: styles.Style, *settings: str) -> None:
    base, judge = autoguidance.base(), probe()
    before, data = obeyed(base, judge, style), style_folder(style)
    tuned = train(name, f"init={Run(base).export}", f"data.path={data}", f"trigger={TRIGGER}", *settings)
    report(f"{name}: that, as a % of before", 100 * obeyed(tuned, judge, style) / before, at_least=90)
    report(f"{name}: both the style and blue hair, %", combined(tuned, judge, style), at_least=80)


def scarf() -> None:
    """The style that the defaults were chosen on."""
    _compare("scarf", styles.Scarf())


def frame() -> None:
    _compare("frame", styles.Frame())


def plain() -> None:
    _compare("plain", styles.Scarf(), "model.replay=0")


def enlarging() -> None:
    """From 32 to 64 px, against the parent's samples enlarged by bicubic interpolation."""
    base = Run(autoguidance.base()).export
    parent, evaluator = (
        anigen.load(base),
        Evaluator(open_dataset(str(faces())), Extractor(extractor(), torch.device("cpu")), _SCORED),
    )
    small = parent.generate(range(_SCORED), evaluator.prompts(_SCORED), {**parent.unguided, "batch": None})
    large = (F.interpolate(each.cpu(), scale_factor=2, mode="bicubic") for each in small)
    report("The parent's pictures enlarged: FD at 64 px", limit := evaluator.scores(large, _SCORED)["fd"])
    run = train("enlarged", f"init={base}", "resolution=64", "batch=16", "kimg=12.8", "snapshot_kimg=3.2")
    scores = evaluate(run, f"count={_SCORED}", f"references={_SCORED}")
    report("After 12.8 kimg at 64 px", scores["fd"], at_most=limit)
    report("  its standard error", scores["fd_noise"])
    report("  real pictures", scores["fd_real"])


if __name__ == "__main__":
    run_parts(scarf, frame, plain, enlarging)
