"""YOLO detectors. Only this module imports ultralytics, which is AGPL-3.0 and optional."""

import functools
import importlib.util
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from anigen.pretrained.boxes import ONLY_CLASS, Box, Detection, Kind, kind_of, labels_for
from anigen.pretrained.weights import HUB, WeightsFile
from anigen.runtime.errors import UserError
from anigen.runtime.files import atomic, cache_folder
from anigen.runtime.isolation import environment_kept

log = logging.getLogger(__name__)

LEAST_SCORE = 0.05  # all of these are reported, so that another threshold needs no second run
THRESHOLDS: dict[Kind, float] = {"face": 0.25, "figure": 0.3, "hand": 0.35}  # the published models'
IOUS: dict[Kind, float] = {"face": 0.7, "figure": 0.5, "hand": 0.7}  # the overlap above which they merge two boxes
_PUBLISHED: dict[Kind, tuple[str, str, str]] = {
    "face": ("face", "v1.4_s", "784dc4c0bb692351ddcdbe6131a050b17d3025d5"),
    "figure": ("person", "v1.1_m", "e39c744c22432ad01f91dd254fe2b02c8d878b8c"),
    "hand": ("hand", "v1.0_s", "dba2c5bec15fcee9ac4909b244a84e8783cf46a2"),
}
_INTEGRATIONS = "sync", "clearml", "comet", "dvc", "mlflow", "raytune", "tensorboard", "wandb", "vscode_msg"
# ultralytics 8.0.111 to 8.0.135 saved the loss with the model, under names that later releases refuse.
_OLD_LOSS = (
    *("loss.v8DetectionLoss", "loss.v8SegmentationLoss", "loss.v8PoseLoss"),
    *("loss.BboxLoss", "loss.KeypointLoss", "tal.TaskAlignedAssigner"),
)


def published(kind: Kind, setting: str, otherwise: str = "") -> WeightsFile:
    """deepghs' anime detectors. The hand model's licence is OpenRAIL, which restricts some uses.

    `otherwise` is a way on for those who cannot get the file at all.
    """
    name, version, revision = _PUBLISHED[kind]
    file, repository = f"{name}_detect_{version}/model.pt", f"deepghs/anime_{name}_detection"
    remedy = f"Get {HUB}/{repository}/resolve/{revision}/{file} by other means, and name it with {setting}=."
    return WeightsFile(file, setting, repository, revision, f"{remedy} {otherwise}".strip())


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """The attribute gets its own value back afterwards, whatever it was set to meanwhile."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _without_font() -> AbstractContextManager[None]:
    """Stops ultralytics from downloading a font when it reads a data.yaml."""
    return _replaced(_ultralytics().data.utils, "check_font", lambda *_: None)


@functools.cache
def _ultralytics() -> Any:
    """Imported so that it sends nothing, installs nothing, runs no code in a checkpoint, and patches no library."""
    if not importlib.util.find_spec("ultralytics"):
        raise UserError('YOLO needs ultralytics, which is AGPL-3.0 and optional: pip install "anigen[yolo]".')
    import torch

    home = cache_folder("ultralytics")
    home.mkdir(parents=True, exist_ok=True)
    os.environ.pop("ULTRALYTICS_API_KEY", None)  # with it, training uploads its logs and weights
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", ULTRALYTICS_SAFE_LOAD="true")
    os.environ.update(YOLO_CONFIG_DIR=str(home), YOLO_VERBOSE="false")
    with _replaced(Image, "open", Image.open), _replaced(torch, "save", torch.save), environment_kept(None):
        import ultralytics.models
    if any(ultralytics.settings[name] for name in _INTEGRATIONS):
        ultralytics.settings.update(dict.fromkeys(_INTEGRATIONS, False))
    return ultralytics


@contextmanager
def _own_threads() -> Iterator[int]:
    """ultralytics sets torch's thread count whenever it picks a device."""
    import torch

    threads = torch.get_num_threads()
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


def _device(name: str) -> str:
    from anigen.runtime.devices import pick_device

    return {"cuda": "cuda:0"}.get(device := str(pick_device(name)), device)


def _check_onnxruntime(path: Path) -> None:
    if importlib.util.find_spec("onnxruntime"):
        return
    if sys.version_info >= (3, 15):
        raise UserError(
            f"{path} needs onnxruntime, which has no build for Python 3.15. Use Python 3.14, or the model's .pt file."
        )
    raise UserError(f'{path} needs onnxruntime: pip install "anigen[yolo]". Or use the model\'s .pt file.')


def _open(path: Path, device: str | None = None) -> tuple[Any, list[str]]:
    """A detector and its classes. With a device it is tried there, after which it cannot be trained."""
    if path.suffix not in (".pt", ".onnx"):
        raise UserError(f"{path} must be a YOLO model that ends in .pt or .onnx.")
    ultralytics = _ultralytics()
    if path.suffix == ".onnx":
        _check_onnxruntime(path)
    import torch

    from anigen.pretrained.unpickling import Inert

    stand_ins: list[Any] = [(Inert, f"ultralytics.yolo.utils.{name}") for name in _OLD_LOSS]
    try:
        with _own_threads(), torch.serialization.safe_globals(stand_ins):
            # Absolute, or a name such as yolov8n.pt could be taken for one to download.
            model = ultralytics.YOLO(str(path.absolute()), task="detect")
            if device:
                model.predict(Image.new("RGB", (32, 32)), device=device, verbose=False)
        return model, list(model.names.values())
    except Exception as error:  # ultralytics, torch and onnxruntime each raise several kinds
        fault = str(error).partition("\n")[0].removeprefix("ERROR ❌️ ")
        raise UserError(f"Cannot load {path} as a YOLO detector: {fault}") from None


@dataclass(frozen=True)
class Yolo:
    weights: WeightsFile
    wanted: Kind
    classes: tuple[str, ...] = ()  # that count as the wanted kind, whatever their names
    size: int | None = None  # px; by default what the model was trained at
    device: str = "auto"

    def identity(self) -> str:
        """Detections are cached under it. Stored ones that name no IoU were made at 0.5."""
        size, iou = f" at {self.size} px" if self.size else "", IOUS[self.wanted]
        return f"yolo {self.weights.identity()}{size}" + (f", IoU {iou}" if iou != 0.5 else "")

    @functools.cached_property
    def _model(self) -> tuple[Any, list[str], str]:
        device = _device(self.device)
        model, names = _open(self.weights.path(), device)
        labels = labels_for(names)
        if not any(label in (ONLY_CLASS, *self.classes) or kind_of(label) == self.wanted for label in labels):
            raise UserError(
                f"{self.weights.file} finds no {self.wanted}, only {', '.join(names[:12])}. "
                "Use other weights, or name the classes to crop with detector.classes=."
            )
        return model, labels, device

    def __call__(self, pictures: Sequence[Image.Image]) -> list[list[Detection]]:
        model, labels, device = self._model
        # A batch is padded to one square, so a CPU is faster without. An ONNX model's batch size is usually fixed.
        batched = device != "cpu" and self.weights.file.endswith(".pt")
        options: dict[str, object] = {"imgsz": self.size} if self.size else {}
        options |= {"conf": LEAST_SCORE, "iou": IOUS[self.wanted]}
        options |= {"device": device, "verbose": False, "rect": not batched}
        batches = [list(pictures)] if batched and pictures else pictures
        with _own_threads():
            results = [result for batch in batches for result in model.predict(batch, **options)]
        return [
            [
                Detection(labels[int(label)], Box(*box), round(score, 3))
                for *box, score, label in each.boxes.data.tolist()
            ]
            for each in results
        ]


def train(data: Path, folder: Path, start: str | Path, device: str, **options: object) -> bytes:
    """Train on a data.yaml, from a checkpoint or a named architecture, or continue what `folder` holds.

    Returns the best epoch's checkpoint, without the paths of this machine.
    """
    import torch

    device, weights = _device(device), folder / "weights"
    whole = weights / "whole.pt"  # ultralytics overwrites its own files in place, which a kill would leave truncated
    resume = whole.exists()
    start = whole if resume else start
    model = _open(start)[0] if isinstance(start, Path) else _new(start)
    options |= {"data": str(data.absolute()), "project": str(folder.absolute().parent), "name": folder.name}
    # Its check of fp16 would download a model, and its plots a font.
    options |= {"device": device, "exist_ok": True, "amp": False, "plots": False, "resume": resume, "verbose": False}

    def keep(trainer: Any) -> None:
        wanted = {
            weights / "chosen.pt": trainer.best_fitness == trainer.fitness,
            whole: trainer.epoch + 1 < trainer.epochs,
        }
        for path in filter(wanted.get, wanted):
            with atomic(path) as file:
                file.write(trainer.last.read_bytes())

    with _own_threads() as threads, _without_font():
        model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
        model.add_callback("on_model_save", keep)
        model.add_callback("on_fit_epoch_end", _report)
        model.train(**options)
    network = _open(weights / "chosen.pt")[0].ckpt["ema"]
    network.args, network.criterion = {"imgsz": options["imgsz"], "task": "detect"}, None
    network.yaml.pop("yaml_file", None)
    vars(network).pop("pt_path", None)
    saved = io.BytesIO()
    torch.save({"model": network.half(), "train_args": network.args}, saved)
    return saved.getvalue()


def _new(architecture: str) -> Any:
    try:
        return _ultralytics().YOLO(f"{architecture}.yaml", task="detect")
    except FileNotFoundError:
        raise UserError(f"ultralytics has no model={architecture}. Try yolov8n, yolov8s or yolo11n.") from None


def _report(trainer: Any) -> None:
    done = trainer.epoch + 1
    if done % max(1, trainer.epochs // 10) == 0 and done <= trainer.epochs:
        log.info(f"Epoch {done} of {trainer.epochs}: mAP50 {trainer.metrics['metrics/mAP50(B)']:.3f}")


def validate(weights: Path, data: Path, device: str) -> dict[str, float]:
    """Scores on the held-out pictures. The threshold is the one with the best F1, averaged over the classes."""
    device = _device(device)
    model, _ = _open(weights)
    with _own_threads(), _without_font():
        where = {"project": str(data.absolute().parent), "name": "scores", "exist_ok": True}
        scores = model.val(data=str(data.absolute()), device=device, plots=False, verbose=False, **where).box
    f1 = scores.f1_curve.mean(0) if len(scores.f1_curve) else None
    threshold = LEAST_SCORE if f1 is None else max(LEAST_SCORE, float(scores.px[f1 >= f1.max() - 0.005].mean()))
    found = {"map50": scores.map50, "map50_95": scores.map, "precision": scores.mp, "recall": scores.mr}
    return {name: round(float(value), 3) for name, value in found.items()} | {"threshold": round(threshold, 2)}
