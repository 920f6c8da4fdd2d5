"""The defaults on 3,400 portraits at 256 px. Their grids are there to be looked at."""

import os
from pathlib import Path
from typing import Any

import anigen
from anigen.data.imaging.grids import grid
from anigen.metrics.neighbours import MEMORISING
from benchmarks import link
from benchmarks.common import (
    VGG,
    WORK,
    alone,
    encoding_seconds,
    evaluate,
    extractor,
    images_per_second,
    keep_grid,
    latent,
    memory_gb,
    packed,
    report,
    rows,
    sized,
    train,
    weights,
)
from benchmarks.published import warm_seconds
from benchmarks.timed_training import Timings

_SOON = 1.75  # minutes, which leave a quarter of one for encoding


def default(family: str, minutes: float) -> None:
    _report_speed(folder := _default(family, minutes))
    scoring = sum(row["scoring_seconds"] for row in rows(folder, "scoring_seconds"))
    report("  time spent scoring, % of training", 100 * scoring / rows(folder, "seconds")[-1]["seconds"], at_most=5)
    _scores(folder)
    options = {"truncation": 0.7} if family == "stylegan" else {}
    grid(anigen.load(folder).sample(seeds=range(sized(64, 16)), **options), 8).save(sheet := folder / "unpicked.png")
    link.tell("picture", str(sheet))


def latent_soon() -> None:
    os.environ["ANIGEN_CACHE"] = str(WORK / "latent-cache")  # or other runs' latents would hide the encoding
    default("latent", _SOON)
    folder = _default("latent", _SOON)
    report("  encoding and training, s", encoding_seconds(folder) + rows(folder, "seconds")[-1]["seconds"], at_most=120)
    model = anigen.load(folder)
    with alone():
        seconds = warm_seconds(lambda: model.sample(seeds="0-15"), model.device, sized(5, 1))
    report("Sixteen pictures from a loaded model, s", seconds, at_most=0.5)


def pixels() -> None:
    """Ten minutes in pixels, sampled without autoguidance, against two in latents."""
    default("diffusion", 10)
    theirs = evaluate(_default("diffusion", 10), "autoguidance=1")["fd"]
    report("  FD without autoguidance", theirs)
    report("FD of model=latent after 2 minutes", evaluate(_default("latent", _SOON))["fd"], at_most=theirs)


def published() -> None:
    """The default after 2 minutes, against the published recipe after 500 kimg."""
    theirs = _scores(_trained("portraits-published", "experiment=stylegan2_ada", "kimg=500", "evaluate.count=0"))
    ours = evaluate(_default("stylegan", 2))
    report("The default's FD after 2 minutes", ours["fd"], at_most=theirs["fd"])
    report("  recall", ours["recall"], at_least=theirs["recall"])


def latent_memory() -> None:
    """On the portraits enlarged to 512 px, with the allocator capped so that CUDA's own share still fits in 8 GB."""
    settings = "resolution=512", "trainer.memory_gb=7", "model.views=1", "kimg=1.6", "log_steps=20"
    folder = _trained("latent-512", *latent(), *settings)
    report("  peak, encoding and previews included, GB", Timings.of(folder).peak_bytes / 1e9, at_most=7)


def tokeniser(perceptual: bool) -> None:
    """The perceptual loss is the default, and needs VGG's weights."""
    loss = f"model.vgg={weights(VGG, 'ANIGEN_VGG')}" if perceptual else "model.perceptual=0"
    folder = _trained(f"portraits-tokens-{'lpips' if perceptual else 'l1'}", "model=vqgan", "minutes=1", loss)
    report("  PSNR of training pictures", rows(folder, "psnr")[-1]["psnr"])
    report("  codes in use, %", 100 * rows(folder, "usage")[-1]["usage"], at_least=90)


def _default(family: str, minutes: float) -> Path:
    model = latent() if family == "latent" else (f"model={family}",)
    settings = _portraits(), *model, f"minutes={minutes}", f"evaluate.extractor={extractor()}"
    return train(f"portraits-{family}-{minutes:g}", *settings)


def _trained(name: str, *settings: str) -> Path:
    keep_grid(folder := train(name, _portraits(), *settings))
    _report_speed(folder)
    return folder


def _portraits() -> str:
    return f"data.path={packed('portraits', 'portraits/anime_portraits_256.tar', 256)}"


def _report_speed(folder: Path) -> None:
    last = rows(folder, "seconds")[-1]
    report(f"Images per second, over {last['seconds']:.0f} s and {last['kimg']:.0f} kimg", images_per_second(folder))
    report("  memory held by torch, previews included, GB", memory_gb(folder))


def _scores(folder: Path) -> dict[str, Any]:
    scores = evaluate(folder)
    for name in ("fd", "fd_real", "precision", "recall"):
        report(f"  {name}", scores[name])
    report("  copies", scores["copies"], at_most=MEMORISING)
    return scores
