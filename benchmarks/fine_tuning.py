"""Starting from the export of autoguidance.py's model. Name the parts to run, of style, plain and enlarging."""

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import anigen
from anigen.data.loading.opening import open_dataset
from anigen.training.run import Run
from benchmarks import autoguidance
from benchmarks.common import WORK, evaluate, faces, report, run_parts, trained
from benchmarks.conditioning import drawn, probe
from benchmarks.hair import HairProbe

TRIGGER = "my style"
_PICTURES, _SAMPLES = 32, 96
_SCARF, _SCARF_ROWS = torch.tensor([20.0, 150, 140]), 6
_LINES, _LINE_SHADE = slice(1, -_SCARF_ROWS, 4), 0.7


def styled(pictures: Tensor) -> Tensor:
    """A made-up style for uint8 (B, 32, 32, 3): dark scan lines, and a teal scarf."""
    x = pictures.float()
    x[:, _LINES] *= _LINE_SHADE
    x[:, -_SCARF_ROWS:] = x[:, -_SCARF_ROWS:].lerp(_SCARF, 0.8)
    return x.round().byte()


def has_style(pictures: Tensor) -> Tensor:
    """Whether each has the scarf, and lines at least half as dark as the style's."""
    x = pictures.float()
    lines, beside = (x[:, rows][:, :6].mean((1, 2, 3)) for rows in (_LINES, slice(2, None, 4)))
    scarf: Tensor = (x[:, -_SCARF_ROWS:] - _SCARF).norm(dim=3).mean((1, 2)) < 80
    return scarf & (lines / beside < (1 + _LINE_SHADE) / 2)


def unlined(pictures: Tensor) -> Tensor:
    """For the probe, which knows only real faces."""
    pictures = pictures.clone()
    pictures[:, _LINES] = pictures[:, 2::4][:, : pictures[:, _LINES].shape[1]]
    return pictures


def style_folder(hair: str = "") -> Path:
    """Untagged pictures. If all have one `hair`, nothing in them shows that the style can have another."""
    if not (folder := WORK / f"style {hair}".strip().replace(" ", "-")).exists():
        dataset = open_dataset(str(faces()), (32, 32))
        chosen = random.Random(0).sample(
            [i for i in range(len(dataset)) if not hair or hair in dataset.index.tags(i)], _PICTURES
        )
        folder.mkdir()
        for i, picture in enumerate(styled(torch.from_numpy(dataset.read(chosen)[0]))):
            Image.fromarray(np.asarray(picture)).save(folder / f"{i}.png")
    return folder


def obeyed(folder: Path, judge: HairProbe) -> float:
    wanted = judge.colours * (_SAMPLES // len(judge.colours))
    pictures = drawn(anigen.load(folder), [[tag] for tag in wanted], f"{folder.stem}-old")
    report(f"{folder.stem}: old prompts that show the style, %", 100 * float(has_style(pictures).float().mean()))
    return 100 * sum(map(str.__eq__, judge(pictures), wanted)) / len(wanted)


def combined(folder: Path, judge: HairProbe, count: int = _SAMPLES) -> float:
    pictures = drawn(anigen.load(folder), [[TRIGGER, "blue hair"]] * count, f"{folder.stem}-new")
    style, blue = has_style(pictures), torch.tensor([tag == "blue hair" for tag in judge(unlined(pictures))])
    report(f"{folder.stem}: the style shows, %", 100 * float(style.float().mean()))
    return 100 * float((style & blue).float().mean())


def _compare(name: str, hairs: Sequence[str], *settings: str) -> None:
    base, judge = Run(autoguidance.base()).export, probe()
    report("Before: hair colours obeyed, %", before := obeyed(base, judge))
    for hair in hairs:
        data = style_folder(hair)
        tuned = trained(f"{name}-{data.name}", f"init={base}", f"data.path={data}", f"trigger={TRIGGER}", *settings)
        report(f"{tuned.name}: hair colours obeyed, % of before", 100 * obeyed(tuned, judge) / before, at_least=90)
        report(f"{tuned.name}: both the style and blue hair, %", combined(tuned, judge), at_least=80)


def style() -> None:
    _compare("kept", ["", "brown hair"])


def plain() -> None:
    _compare("plain", ["brown hair"], "model.replay=0")


def enlarging() -> None:
    """From 32 to 64 px. The first snapshot, after one step, stands for the parent's pictures enlarged."""
    settings = f"init={Run(autoguidance.base()).export}", "resolution=64", "batch=16"
    for name, more in (
        ("enlarged-start", ["kimg=0.016"]),
        ("enlarged", ["kimg=3"]),
        ("not-enlarged", ["kimg=3", "model.enlarge=false"]),
    ):
        report(f"{name}: FD at 64 px", evaluate(trained(name, *settings, *more), "count=96", "references=500")["fd"])


if __name__ == "__main__":
    run_parts(style, plain, enlarging)
