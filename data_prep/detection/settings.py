"""The settings of `train_detector`."""

from typing import Literal

from pydantic import Field, PositiveInt

from anigen.pretrained.boxes import Kind
from anigen.runtime.settings import Settings, UserPath


class TrainDetector(Settings):
    source: UserPath | None = None
    """A folder, tar or zip of pictures. Those under val/ are held out, or else a fifth."""
    out: UserPath
    """The folder for detector.pt and report.json."""
    labels: UserPath | None = None
    """YOLO, COCO, VOC, CSV, labelme, CVAT or Label Studio boxes; by default those in the source."""
    kind: Kind = "face"
    """face, figure or hand: what the boxes hold, where they have one class."""
    unlabelled: Literal["negative", "skip"] = "negative"
    """A picture without boxes holds no object; or skip those that no annotation names."""
    architecture: str = Field("yolov8n", pattern=r"^\w+$")
    """The network to train from scratch. It may also be given as model=."""
    init: UserPath | None = None
    """Or a .pt to start from, which needs far fewer boxes and epochs."""
    epochs: PositiveInt = 100
    """Passes over the pictures."""
    size: int | None = Field(None, ge=32, multiple_of=32)
    """The size in px at which it looks; by default 256 on a CPU, else 640."""
    batch: PositiveInt = 16
    """Pictures at a time."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Of the initial weights, the order and the augmentation."""
    unsure: UserPath | None = None
    """Pictures to list in unsure.csv, the least certain first, to label next."""
    device: str = "auto"
    """Or cpu, cuda, cuda:1 or mps."""
    overwrite: bool = False
    """Allow replacing a detector that was trained on other boxes or settings."""
