"""Each feature through each interface, on a small and a large input, with its baseline."""

import functools
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from anigen.runtime.presets import CONF
from benchmarks.common import real_data
from benchmarks.timings import inputs
from benchmarks.timings.inputs import made, packed, pictures

Line = Sequence[object]  # Python's arguments
OUT = "<out>"  # stands for a new, empty folder

_PREP, _ANIGEN = ("-m", "data_prep"), ("-m", "anigen")
_TRAIN, _SAMPLE = (CONF.parent / "train.py", f"run={OUT}/run"), CONF.parent / "sample.py"
_DATA, _MODELS, _TOOLS = (("-m", f"benchmarks.timings.plain_{name}") for name in ("data", "models", "tools"))
_TO, _SCRIPT, _GANIME = f"out={OUT}/made", "a plain script", "GANime, narrowed"


@dataclass(frozen=True)
class Row:
    name: str
    ours: Line
    baseline: str
    theirs: Sequence[Line]  # run in turn
    prepare: Callable[[str], object] = lambda _: None


def _making() -> Iterator[Row]:
    for count, more in ((40, ""), (6000, ""), (6000, "cluster=local")):
        ours = *_PREP, "pack", f"source={pictures(count)}", _TO, "resolution=96", *more.split()
        theirs = "-m", "benchmarks.packing", pictures(count), f"{OUT}/0.tar", 96, "png"
        yield Row(f"pack, {count:,} pictures{' on Dask' * bool(more)}", ours, "Pillow and webdataset", [theirs])
    cascade, frames = real_data("models/lbpcascade_animeface.xml"), inputs.boxed_frames()
    yolo = made("yolo", "data_prep", "detector", f"source={frames}", "epochs=20", "size=256") / "detector.pt"
    for count in (6, 120):
        pages = inputs.pages(count)
        crop = *_PREP, "crop", f"source={pages}", _TO, "resolution=96"
        ours = *crop, "detector=cascade", f"detector.weights={cascade}"
        yield Row(f"crop by cascade, {count} pages", ours, "OpenCV", [(*_DATA, "crop", pages, OUT, cascade, 96)])
        ours = *crop, f"detector.weights={yolo}", "detector.threshold=0.05"
        yield Row(f"crop by YOLO, {count} pages", ours, "ultralytics", [(*_DATA, "crop_yolo", pages, OUT, yolo)])
    for epochs, side in ((1, 64), (3, 160)):
        ours = *_PREP, "detector", f"source={frames}", _TO, f"epochs={epochs}", f"size={side}"
        name = f"detector, {epochs * 200} pictures at {side} px"
        yield Row(name, ours, "ultralytics", [(*_DATA, "detector", frames, OUT, epochs, side)])
    for name, file in (("8 s at 480p", "onepiece_demo.mp4"), ("60 s at 1074p", "popeye_sindbad_2.mkv")):
        video = real_data(f"video/{file}")
        ours = *_PREP, "clips", f"source={video}", _TO
        yield Row(f"clips, {name}", ours, "PySceneDetect", [("-m", "benchmarks.clipping", video, OUT)])


def _curating() -> Iterator[Row]:
    gan, tagger = inputs.gan(), inputs.tagger()
    for count in (40, 700):
        ours: Line = *_PREP, "tag", f"data={OUT}/data", f"tagger={tagger}"
        copy = functools.partial(_copy, [packed(count)])
        yield Row(f"tag, {count} pictures", ours, "timm", [(*_DATA, "tag", pictures(count), OUT, tagger)], copy)
    for count in (700, 6000):
        data, size = packed(count), f"{count:,} pictures"
        ours = *_PREP, "inspect", f"data={data}", _TO
        yield Row(f"inspect, {size}", ours, "webdataset", [(*_DATA, "inspect", data, OUT)])
        rank = "rank", f"run={gan}", f"data={data}", "pretrained=false"
        yield Row(f"rank, {size}", (*_PREP, *rank, _TO), _SCRIPT, [(*_DATA, "rank", pictures(count), OUT, gan)])
        copy = functools.partial(_copy, [data, made(f"ranked-{count}", "data_prep", *rank)])
        ours = *_PREP, "prune", f"data={OUT}/data", "fraction=0.01", f"compact={OUT}/made"
        yield Row(f"prune and compact, {size}", ours, "webdataset", [(*_DATA, "prune", f"{OUT}/data", OUT)], copy)


def _copy(folders: Sequence[Path], out: str) -> None:
    for folder in folders:
        shutil.copytree(folder, f"{out}/data", dirs_exist_ok=True)


def _training() -> Iterator[Row]:
    for side, batch, steps, widths in ((16, 6, 5, "[48,40,24]"), (48, 24, 30, "[48,40,24,16]")):
        ours = *_TRAIN, f"data.path={packed(6000)}", f"resolution={side}", f"batch={batch}", f"kimg={batch * steps}e-3"
        shape = f"{steps} steps of {batch} at {side} px"
        plain = *_MODELS, "train_diffusion", pictures(6000), OUT, side, batch, steps, inputs.TAGS
        yield Row(f"train.py diffusion, {shape}", ours, "diffusers", [plain])
        gan = *ours, "model=stylegan", f"model.widths={widths}"
        published = *gan, "experiment=stylegan2_ada", "size=tiny"
        yield Row(f"train.py stylegan, {shape}", gan, "the published recipe", [published])
    narrowed = "experiment=ganime_vqgan", "resolution=48", "model.widths=[16,32,64,64]", "model.vgg=timm/vgg16.tv_in1k"
    for batch, steps in ((4, 3), (12, 40)):
        train, shape = (*_TRAIN, f"batch={batch}", f"kimg={batch * steps}e-3"), f"{steps} steps of {batch}"
        vqgan = *train, f"data.path={inputs.shots()}"
        yield Row(f"train.py vqgan, {shape}", (*vqgan, "model=vqgan"), _GANIME, [(*vqgan, *narrowed)])
        video, ganime = ((*train, *inputs.inbetweening(published)) for published in (False, True))
        yield Row(f"train.py video, {shape}", video, _GANIME, [ganime])
    job = _TRAIN[0], f"data.path={packed(700)}", "resolution=16", "kimg=0.064"
    alone = [(*job, f"run={OUT}/{seed}", f"seed={seed}") for seed in range(3)]
    yield Row(
        "train.py -m, 3 jobs",
        (*job, "-m", f"run={OUT}/run", "seed=0,1,2", "rank_by=loss"),
        "the commands in turn",
        alone,
    )


def _api(run: Path, call: str) -> Line:
    return "-c", f"import anigen; from PIL import Image; anigen.load({str(run)!r}).{call}"


def _diffusion() -> Iterator[Row]:
    run, image = inputs.diffusion(), next(pictures(40).rglob("*.jpg"))
    folder, sample = made("diffusers", "anigen", "export", f"run={run}"), (_SAMPLE, f"run={run}")
    mask = inputs.written("mask.png", f"from PIL import Image; Image.open({str(image)!r}).convert('1').save(path)")
    for count in (1, 40):
        ours: Line = *sample, _TO, "prompt=tag 1", f"seeds=0-{count - 1}"
        theirs: list[Line] = [(*_MODELS, "sample_diffusers", folder, OUT, count)]
        yield Row(f"sample.py diffusion, seeds: {count}", ours, "diffusers", theirs)
        ours = _api(run, f"sample('tag 1', range({count}))")
        yield Row(f"Python, diffusion, seeds: {count}", ours, "diffusers", theirs)
    for count in (1, 12):
        ours = *sample, _TO, f"image={image}", f"mask={mask}", f"seeds=0-{count - 1}"
        theirs = [(*_MODELS, "repaint", folder, OUT, image, count)]
        yield Row(f"sample.py repainting, seeds: {count}", ours, "diffusers", theirs)
    cells = *sample, "prompt=tag 1", "seeds=0-3"
    columns = [(*cells, f"out={OUT}/{guidance}", f"guidance={guidance}") for guidance in (1, 2, 4)]
    yield Row("sample.py, a 4×3 comparison", (*cells, _TO, "columns=guidance:1,2,4"), "a command a column", columns)
    text = inputs.model("text", f"data.path={packed(40)}", "model.text=google/siglip-base-patch16-224")
    theirs = [(*_MODELS, "sample_diffusers", made("text-diffusers", "anigen", "export", f"run={text}"), OUT, 12)]
    ours = _SAMPLE, f"run={text}", _TO, "prompt=tag 1", "seeds=0-11"
    yield Row("sample.py free text, seeds: 12", ours, "diffusers", theirs)


def _stylegan() -> Iterator[Row]:
    gan, image = inputs.gan(), next(pictures(40).rglob("*.jpg"))
    sample = _SAMPLE, f"run={gan}", _TO
    for count in (1, 1500):
        theirs = [(*_MODELS, "sample_gan", gan, OUT, count)]
        yield Row(f"sample.py stylegan, seeds: {count:,}", (*sample, f"seeds=0-{count - 1}"), _SCRIPT, theirs)
        yield Row(f"Python, stylegan, seeds: {count:,}", _api(gan, f"sample(seeds=range({count}))"), _SCRIPT, theirs)
    ours: Line = *sample, "seeds=0-19", "video=mp4", "frames=60"
    yield Row("sample.py, a loop of 1,200 frames", ours, _SCRIPT, [(*_MODELS, "loop", gan, OUT, 1200)])
    ours = *sample, "seeds=0-1499", "keep=16"
    yield Row("sample.py, the best 16 of 1,500", ours, _SCRIPT, [(*_MODELS, "keep", gan, OUT, 1500)])
    for steps in (10, 120):
        ours = *_ANIGEN, "directions", f"run={OUT}/data", "name=one", f"positives={packed(700)}", f"steps={steps}"
        copy = functools.partial(_copy, [gan])
        yield Row(f"directions, {steps} steps", ours, "InterFaceGAN", [(*ours, "method=interfacegan")], copy)
        ours = *_ANIGEN, "project", f"run={gan}", _TO, f"image={image}", f"steps={steps}"
        yield Row(f"project, {steps} steps", ours, _SCRIPT, [(*_TOOLS, "project", gan, OUT, image, steps)])


def _video() -> Iterator[Row]:
    ours, theirs = map(inputs.inbetweener, (False, True))
    for width, frames in ((200, 3), (1000, 20)):
        first, last = inputs.key_frames(width)
        shot = _SAMPLE, _TO, f"first={first}", f"last={last}", f"frames={frames}"
        size = f"{frames} frames {width} px wide"
        yield Row(f"sample.py video, {size}", (*shot, f"run={ours}"), _GANIME, [(*shot, f"run={theirs}")])
        call = f"between(Image.open({str(first)!r}), Image.open({str(last)!r}), {frames})"
        yield Row(f"Python, video, {size}", _api(ours, call), _GANIME, [_api(theirs, call)])


def _tools() -> Iterator[Row]:
    gan, diffusion, video = inputs.gan(), inputs.diffusion(), inputs.inbetweener(False)
    for count in (12, 150):
        ours: Line = *_ANIGEN, "evaluate", f"run={gan}", _TO, f"count={count}", f"references={count}"
        theirs: Line = *_TOOLS, "evaluate", gan, pictures(700), count
        yield Row(f"evaluate, {count} samples", ours, "torchmetrics", [theirs])
    for count in (2, 24):
        ours = *_ANIGEN, "evaluate", f"run={video}", _TO, f"count={count}"
        theirs = *_TOOLS, "evaluate_video", video, inputs.shots(), count
        yield Row(f"evaluate, {count} clips", ours, "torchmetrics", [theirs])
    foreign = ("StyleGAN", inputs.rosinality(), "import_gan"), ("Anime-Elite", inputs.anime_elite(), "import_diffusion")
    for name, file, script in foreign:
        yield Row(f"import, {name}", (*_ANIGEN, "import", file, _TO), _SCRIPT, [(*_TOOLS, script, file, OUT)])
    for kind, run in (("onnx", gan), ("diffusers", diffusion)):
        ours = *_ANIGEN, "export", f"run={run}", _TO
        yield Row(f"export, {kind}", ours, _SCRIPT, [(*_TOOLS, f"export_{kind}", run, OUT)])
    ours = *_ANIGEN, "tags", f"run={diffusion}"
    yield Row(f"tags, {inputs.TAGS:,}", ours, "loading the model", [_api(diffusion, "tags")])


def all_rows() -> Iterator[Row]:
    inputs.HOME.mkdir(parents=True, exist_ok=True)
    for rows in (_making, _curating, _training, _diffusion, _stylegan, _video, _tools):
        yield from rows()
