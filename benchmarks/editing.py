"""Latent directions on benchmarks.stylegan_cpu's GAN. Name the parts to run, of methods and pairs; by default both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

import anigen
from anigen.data.imaging.grids import grid, labelled_grid, save_png
from anigen.data.imaging.tensors import to_pictures, to_tensor
from anigen.data.loading.opening import open_dataset
from anigen.metrics.adherence import Probe, colours
from anigen.models.base import Model
from anigen.training.run import Run
from benchmarks.common import WORK, faces, report, run_parts, trained
from benchmarks.hair import HairProbe
from benchmarks.stylegan_cpu import split_faces

HAIR = "black hair", "blonde hair", "pink hair"
STYLE = "cyanotype"
METHODS = "advstyle", "interfacegan", "ganspace", "sefa"
STRENGTHS = 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4
SEEDS, GOAL = range(200), 0.9
FACE = ..., slice(14, 28), slice(9, 23)  # the eyes, nose and mouth
# Hair and eyes, since two hair colours exclude each other. Only the first pair and its seeds took part in tuning.
PAIRS = {("blonde hair", "red eyes"): SEEDS, ("pink hair", "green eyes"): range(1000, 1200)}

Judge = Callable[[Tensor], Tensor]  # uint8 (B, 3, H, W) to whether each has the attribute


@dataclass(frozen=True)
class Outcome:
    strength: float
    gained: float
    elsewhere: float


def cyanotype(picture: Image.Image) -> Image.Image:
    return ImageOps.colorize(ImageOps.autocontrast(picture.convert("L")), (10, 30, 90), (235, 245, 255), (70, 130, 190))


def style_folder() -> Path:
    if not (folder := WORK / STYLE).exists():
        for i, picture in enumerate(open_dataset(str(faces()), (32, 32)).read(range(0, 4800, 6))[0]):
            save_png(folder / f"{i}.png", cyanotype(Image.fromarray(picture)))
    return folder


def judges() -> dict[str, Judge]:
    """Linear probes on colour histograms of real faces, which no method sees."""
    dataset = open_dataset(str(faces()), (32, 32))
    hair, plain = HairProbe(dataset), dataset.read(range(1, 4800, 12))[0]
    styled = np.stack([np.asarray(cyanotype(Image.fromarray(picture))) for picture in plain])
    style = Probe(
        [colours(to_tensor(np.concatenate([plain, styled])))], [["plain"]] * len(plain) + [[STYLE]] * len(plain)
    )

    def has_hair(tag: str) -> Judge:
        return lambda pictures: torch.tensor([found == tag for found in hair(pictures.permute(0, 2, 3, 1))])

    def has_style(pictures: Tensor) -> Tensor:
        return torch.tensor([style([row[None]], [[STYLE]]) == 1 for row in colours(pictures)])

    return {tag: has_hair(tag) for tag in HAIR} | {STYLE: has_style}


def elsewhere(before: Tensor, after: Tensor, attribute: str) -> float:
    """For hair, the RMS change of the eyes, nose and mouth. For the style, 1 less the correlation of brightness."""
    if attribute == STYLE:
        pairs = zip(*(each.float().mean(1).flatten(1) for each in (before, after)), strict=True)
        return float(np.mean([1 - torch.corrcoef(torch.stack(pair))[0, 1] for pair in pairs]))
    return float(((after.float() - before)[FACE] / 255).square().mean((1, 2, 3)).sqrt().mean())


def contrast(pictures: Tensor) -> Tensor:
    """The deviation of each face's brightness."""
    return pictures[FACE].float().mean(1).std((1, 2))


def drawn(model: Model, edit: str | None = None, seeds: Sequence[int] = SEEDS) -> Tensor:
    return torch.cat(list(model.generate(seeds, [[]] * len(seeds), {"batch": None, "edit": edit}))).cpu()


def gan() -> Model:
    """The run that is there, however long it trained, or else a new one."""
    if not Run(folder := WORK / "stylegan-tiny").export.exists():
        trained(folder.name, f"data.path={split_faces()[0]}", "model=stylegan", "minutes=10")
    return anigen.load(folder)


def learned(model: Model, attribute: str, method: str = "advstyle", calibrate: bool = True) -> str:
    """A direction's name."""
    name = f"{attribute} {method}" + " calibrated" * calibrate
    if not (model.home / "directions" / f"{name}.safetensors").exists():
        examples = {"positives": style_folder()} if attribute == STYLE else {"data": faces(), "tag": attribute}
        anigen.find_direction(model, name, method=method, calibrate=calibrate, **examples)
    return name


def outcomes(model: Model, name: str, attribute: str, judge: Judge) -> list[Outcome]:
    """Of the seeds that lack the attribute, at rising strengths until enough have gained it."""
    lacking, found = ~judge(before := drawn(model)), [Outcome(0, 0, 0)]
    for strength in STRENGTHS:
        after = drawn(model, f"{name}:{strength}")[lacking]
        found.append(
            Outcome(strength, float(judge(after).float().mean()), elsewhere(before[lacking], after, attribute))
        )
        if found[-1].gained >= GOAL:
            break
    return found


def change_at(found: list[Outcome], gained: float) -> float:
    """Where that share is first reached."""
    i = next(i for i, each in enumerate(found) if i and each.gained >= gained)
    before, after = found[i - 1 : i + 1]
    return float(np.interp(gained, [before.gained, after.gained], [before.elsewhere, after.elsewhere]))


def methods() -> None:
    """Three hair colours and a made-up style, by each method, with every picture moved alike."""
    model, judge, rows = gan(), judges(), []
    for attribute in judge:
        found = {}
        for method in METHODS:
            name = learned(model, attribute, method, calibrate=False)
            found[method] = outcomes(model, name, attribute, judge[attribute])
            best = max(found[method], key=lambda each: each.gained)
            report(
                f"{name}: gain it at strength {best.strength}, %",
                100 * best.gained,
                at_least=90 if method == "advstyle" else None,
            )
            rows += to_pictures(drawn(model, f"{name}:{best.strength}")[:6])
        for rival in METHODS[1:]:
            shared = min(GOAL, *(max(each.gained for each in found[method]) for method in ("advstyle", rival)))
            theirs, ours = (change_at(found[method], shared) for method in (rival, "advstyle"))
            report(f"  change elsewhere at {shared:.0%}, against {rival}", ours, at_most=theirs)
    save_png(WORK / "edits.png", grid([*to_pictures(drawn(model)[:6]) * len(METHODS), *rows], 6 * len(METHODS)))


def pairs() -> None:
    """Two edits at strength 1, alone and at once."""
    model, dataset = gan(), open_dataset(str(faces()), (32, 32))
    reals = to_tensor(dataset.read(range(len(dataset)))[0])
    features, faint = colours(reals), contrast(reals).quantile(0.05)
    probes = [
        Probe([features], [[tag for tag in dataset.index.tags(i) if tag.endswith(kind)] for i in range(len(dataset))])
        for kind in ("hair", "eyes")
    ]
    report("The probes on real faces: hair, %", 100 * (probes[0].real or 0))
    report("The probes on real faces: eyes, %", 100 * (probes[1].real or 0))
    cells, labels = [], list[str]()
    for tags, seeds in PAIRS.items():
        names = [learned(model, tag) for tag in tags]
        edits = {"unedited": None, **dict(zip(tags, names, strict=True)), "both": ",".join(names)}
        pictures = {label: drawn(model, edit, seeds) for label, edit in edits.items()}
        for tag, probe in zip(tags, probes, strict=True):
            plain, alone, both = (
                100 * (probe([colours(pictures[label])], [[tag]] * len(seeds)) or 0)
                for label in ("unedited", tag, "both")
            )
            report(f"{tag}: unedited, %", plain)
            report(f"{tag}: alone, %", alone)
            report(f"{tag}: with the other edit, %", both)
            report(f"{tag}: share of its rate alone that it keeps, %", 100 * both / alone, at_least=85)
        report(f"{tags[0]}: change of the face", elsewhere(pictures["unedited"], pictures[tags[0]], tags[0]))
        for label, shown in pictures.items():
            report(f"{label}: fainter than 95% of real faces, %", 100 * float((contrast(shown) < faint).float().mean()))
        cells += [each for shown in pictures.values() for each in to_pictures(shown[:16])]
        labels += pictures
    save_png(WORK / "pairs.png", labelled_grid(cells, labels, [str(i) for i in range(16)]))


if __name__ == "__main__":
    run_parts(methods, pairs)
