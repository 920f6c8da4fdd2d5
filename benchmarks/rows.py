"""What `python -m benchmarks` times. The sizes are ones that no default was tuned on."""

import functools
import os
import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
from huggingface_hub import snapshot_download

from anigen.commands.usage import CONF
from benchmarks.common import WORK, faces_archive, real_data, run, train
from benchmarks.cropping import varied

Line = Sequence[object]  # Python's arguments
OUT = "<out>"  # stands for a new, empty folder

HOME = WORK / "timings"
PREP, PLAIN = ("-m", "data_prep"), ("-m", "benchmarks.plain")
TRAIN, SAMPLE = (CONF.parent / "train.py", f"run={OUT}/run"), (CONF.parent / "sample.py", f"out={OUT}/samples")
SCRIPT = "a plain script"
GANIME = "experiment=ganime", "model.pretrained="
TAGS = 1500


@dataclass(frozen=True)
class Row:
    name: str
    ours: Line
    baseline: str
    theirs: Line
    prepare: Callable[[str], object] = lambda _: None


def environment(out: str) -> dict[str, str]:
    """With an empty cache, as on first use."""
    return os.environ | {"ANIGEN_CACHE": f"{out}/cache"}


def pictures(count: int) -> Path:
    """Real faces, each with five made-up tags."""
    folder, rng = varied(faces_archive(), count), random.Random(0)
    for path in folder.rglob("*.jpg"):
        if not (sidecar := path.with_suffix(".txt")).exists():
            sidecar.write_text(", ".join(f"tag {i}" for i in [1, *rng.sample(range(TAGS), 4)]))
    return folder


def made(name: str, *command: object) -> Path:
    if not (HOME / name).exists():
        run(*map(str, command), f"out={HOME / name}")
    return HOME / name


def packed(count: int) -> Path:
    return made(f"packed-{count}", "data_prep", "pack", f"source={pictures(count)}", "resolution=48")


def model(name: str, *settings: object) -> Path:
    """Its weights do not change its speed, so it trains for one step."""
    return HOME / name if (HOME / name / "export").exists() else train(f"timings/{name}", "kimg=0.001", *settings)


def tagger() -> Path:
    """A ResNet-18, laid out as the WD taggers are."""
    if not (folder := HOME / "tagger").exists():
        shutil.copytree(
            snapshot_download("timm/resnet18.a1_in1k", allow_patterns=["config.json", "*.safetensors"]), folder
        )
        (folder / "selected_tags.csv").write_text("name,category\n" + "".join(f"class {i},0\n" for i in range(1000)))
    return folder


def key_frames(width: int) -> list[str]:
    with av.open(real_data("video/onepiece_demo.mp4")) as video:
        frames = list(video.decode(video=0))
    for name, number in (("first", 102), ("last", 111)):
        frames[number].to_image(width=width, height=width * 3 // 4).save(HOME / f"{name}-{width}.png")  # type: ignore[no-untyped-call]
    return [f"{name}={HOME / f'{name}-{width}.png'}" for name in ("first", "last")]


def data_rows(gan: Path) -> Iterator[Row]:
    cascade, pages = real_data("models/lbpcascade_animeface.xml"), real_data("illustrations/pepper_and_carrot.tar")
    for count in (40, 6000):
        ours = *PREP, "pack", f"source={pictures(count)}", f"out={OUT}/data", "resolution=96"
        yield Row(
            f"pack, {count:,} pictures",
            ours,
            SCRIPT,
            ("-m", "benchmarks.packing", pictures(count), f"{OUT}/0.tar", 96, "png"),
        )
    for count in (6, 120):
        source, detector = varied(pages, count), ("detector=cascade", f"detector.weights={cascade}")
        crop = *PREP, "crop", f"source={source}", f"out={OUT}/data", "resolution=96", *detector
        yield Row(f"crop, {count} pages", crop, SCRIPT, (*PLAIN, "crop", source, OUT, cascade, 96))
    video = real_data("video/onepiece_demo.mp4")
    yield Row(
        "clips, 181 frames",
        (*PREP, "clips", f"source={video}", f"out={OUT}/data"),
        "PySceneDetect",
        ("-m", "benchmarks.clipping", video, OUT),
    )
    for count in (40, 700):
        tag, copy = (
            (*PREP, "tag", f"data={OUT}/data", f"tagger={tagger()}"),
            functools.partial(copy_data, packed(count)),
        )
        yield Row(f"tag, {count} pictures", tag, SCRIPT, (*PLAIN, "tag", pictures(count), OUT, tagger()), copy)
    for count in (700, 6000):
        rank = *PREP, "rank", f"run={gan}", f"data={packed(count)}", f"out={OUT}/ranked"
        yield Row(f"rank, {count:,} pictures", rank, SCRIPT, (*PLAIN, "rank", pictures(count), OUT, gan))


def copy_data(data: Path, out: str) -> None:
    shutil.copytree(data, f"{out}/data")


def training_rows(shots: Path, tokens: Path, coarse: Path) -> Iterator[Row]:
    data = f"data.path={packed(6000)}"
    for side, batch, steps in ((16, 6, 5), (48, 24, 30)):
        size = f"resolution={side}", f"batch={batch}", f"kimg={batch * steps / 1000}"
        shape = f"{steps} steps of {batch} at {side} px"
        plain = *PLAIN, "train_diffusion", pictures(6000), OUT, side, batch, steps, TAGS
        yield Row(f"train.py diffusion, {shape}", (*TRAIN, data, *size), SCRIPT, plain)
        gan = (
            *TRAIN,
            data,
            *size,
            "model=stylegan",
            f"model.widths={[48, 40, 24, 16][: 3 + (side > 16)]}".replace(" ", ""),
        )
        yield Row(
            f"train.py stylegan, {shape}", gan, "the published recipe", (*gan, "experiment=stylegan2_ada", "size=tiny")
        )
    size = "batch=12", "kimg=0.24", f"data.path={shots}"
    published = "experiment=ganime_vqgan", "resolution=48", "model.widths=[16,32,64,64]", "model.vgg=timm/vgg16.tv_in1k"
    yield Row(
        "train.py vqgan, 20 steps of 12",
        (*TRAIN, *size, "model=vqgan"),
        "GANime's, narrowed",
        (*TRAIN, *size, *published),
    )
    ours, theirs = ("model=video", f"model.vqgan={tokens}"), (*GANIME, f"model.vqgan={coarse}", "model.unroll=1")
    yield Row("train.py video, 20 steps of 12", (*TRAIN, *size, *ours), "GANime's, narrowed", (*TRAIN, *size, *theirs))


def sampling_rows(gan: Path, shots: Path, tokens: Path, coarse: Path) -> Iterator[Row]:
    diffusion = model("diffusion", f"data.path={packed(6000)}")
    folder = made("diffusers", "anigen", "export", f"run={diffusion}")
    for count in (1, 40):
        ours, theirs = (
            (f"run={diffusion}", "prompt=tag 1", f"seeds=0-{count - 1}"),
            (*PLAIN, "sample_diffusers", folder, OUT, count),
        )
        yield Row(f"sample.py diffusion, seeds: {count}", (*SAMPLE, *ours), "diffusers", theirs)
    code = f"import anigen; anigen.load({str(diffusion)!r}).sample('tag 1', range(40))"
    yield Row("Python API, diffusion, 40 seeds", ("-c", code), "diffusers", theirs)
    for count in (1, 1500):
        theirs = *PLAIN, "sample_gan", gan, OUT, count
        yield Row(
            f"sample.py stylegan, seeds: {count:,}", (*SAMPLE, f"run={gan}", f"seeds=0-{count - 1}"), SCRIPT, theirs
        )
    code = f"import anigen; anigen.load({str(gan)!r}).sample(seeds=range(1500))"
    yield Row("Python API, stylegan, 1,500 seeds", ("-c", code), SCRIPT, theirs)
    video = model("video", "model=video", f"data.path={shots}", f"model.vqgan={tokens}")
    ganime = model("ganime", *GANIME, f"data.path={shots}", f"model.vqgan={coarse}", "model.unroll=1")
    for width, frames in ((200, 3), (1000, 20)):
        shot = *SAMPLE, *key_frames(width), f"frames={frames}"
        yield Row(
            f"sample.py video, {frames} frames {width} px wide",
            (*shot, f"run={video}"),
            "GANime's, narrowed",
            (*shot, f"run={ganime}"),
        )


def all_rows() -> Iterator[Row]:
    HOME.mkdir(parents=True, exist_ok=True)
    gan = model("gan", "model=stylegan", f"data.path={packed(6000)}")
    shots = made("shots", "data_prep", "clips", "source=builtin:shots", "resolution=48", "count=60", "frames=14")
    plain = "model=vqgan", f"data.path={shots}", "model.perceptual=0"
    tokens, coarse = model("tokens", *plain), model("coarse", *plain, "model.patch=4")
    yield from data_rows(gan)
    yield from training_rows(shots, tokens, coarse)
    yield from sampling_rows(gan, shots, tokens, coarse)
