"""The settings of `crop`. The presets in conf/crop/ hold what differs from these defaults."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from anigen.data.ingest.settings import Building, Location, ReadsPictures, SourceAndOut
from anigen.data.metadata.selection import Tags
from anigen.pretrained.boxes import Kind
from anigen.runtime import presets
from anigen.runtime.errors import UserError
from anigen.runtime.settings import Resolution, Settings, UserPath, flatten, nested

Margin = Annotated[float, Field(gt=-0.5, le=10)]
Margins = Annotated[
    tuple[Margin, Margin, Margin, Margin],
    BeforeValidator(lambda value: [value] * 4 if isinstance(value, int | float) else value),
]


class Preset(Settings):
    """What to cut, and which crops to keep."""

    kind: Kind = "face"
    """What is detected: face, figure or hand."""
    margins: Margins = (0.4, 0.6, 0.4, 0.3)
    """Left, top, right and bottom, as multiples of the box; or one for all."""
    from_figure: bool = False
    """Cut from the top of the figure's box to the chin, instead of by margins."""
    fit: Literal["expand", "pad", "keep"] = "expand"
    """expand to the sample's shape, pad to it, or keep the crop's own shape."""
    fill: Literal["white", "black"] = "white"
    """Of the padding: white or black."""
    panels: bool | None = None
    """Stop at a comic's panel borders and a film's bars; by default true, unless `out` was made without."""
    max_scale: PositiveFloat = 4.0
    """A crop that would be enlarged more is too small."""
    min_colour: NonNegativeFloat = 2.5
    """A crop with less is monochrome; 0 keeps those."""
    min_sharpness: NonNegativeFloat = 0.12
    """A crop with less is blurred; 0 keeps those."""
    other_heads: bool = False
    """Keep crops that show another head."""
    hands: bool = False
    """Keep crops that show a hand."""


class _NamesClasses(Settings):
    name: str
    classes: Tags = ()
    """The classes to crop, where they are not named face, person or hand."""


class YoloSettings(_NamesClasses):
    name: Literal["yolo"] = "yolo"
    weights: Location | None = None
    """One local .pt or .onnx (not on Python 3.15), in place of deepghs' anime models on the Hub."""
    face: Location | None = None
    """A local model for faces alone; `none` looks for none."""
    figure: Location | None = None
    """The same for figures."""
    hand: Location | None = None
    """The same for hands. deepghs' hand model has an OpenRAIL licence, which restricts some uses."""
    threshold: NonNegativeFloat | None = None
    """The least score of what is cropped; by default 0.25 for faces, 0.3 for figures, 0.35 for hands."""
    size: int | None = Field(None, ge=32, multiple_of=32)
    """The size in px at which the models look; by default their own."""


class CascadeSettings(Settings):
    name: Literal["cascade"] = "cascade"
    weights: Location | None = None
    """An OpenCV cascade, such as nagadomi's lbpcascade_animeface.xml."""
    threshold: NonNegativeFloat | None = None
    """Windows that must agree on a face; by default 6, which is minNeighbors=5."""
    min_size: PositiveInt = 48
    """The smallest face to look for, in px; higher is faster."""


class BoxesSettings(_NamesClasses):
    name: Literal["boxes"] = "boxes"
    path: UserPath | None = None
    """YOLO, COCO, VOC, CSV, labelme, CVAT or Label Studio boxes; by default those in the source."""
    threshold: NonNegativeFloat | None = None
    """The least score, for annotations that have scores."""


DetectorSettings = YoloSettings | CascadeSettings | BoxesSettings
DETECTORS: dict[str, type[DetectorSettings]] = {
    "yolo": YoloSettings,
    "cascade": CascadeSettings,
    "boxes": BoxesSettings,
}


def _detector(value: object) -> DetectorSettings:
    """From a detector's name, or from its settings."""
    given = (
        {key: each for key, each in value.items() if each is not None} if isinstance(value, dict) else {"name": value}
    )
    if (name := str(given.get("name", "yolo"))) not in DETECTORS:
        raise UserError(f"There is no detector={name}. Choose from {', '.join(DETECTORS)}.")
    return DETECTORS[name].parse(given, "detector.")


class Cropping(ReadsPictures, Building, SourceAndOut):
    source: UserPath
    """A folder, tar or zip of pictures or videos, with any tags or metadata; a video; or a dataset of clips."""
    resolution: Annotated[Resolution, Field(default=512, validate_default=True)]
    """Of the samples: one side, or width x height such as 256x512."""
    duplicates: bool = False
    """Keep copies, whether exact, resized, recompressed or mirrored, and a video's repeats."""
    per_character: PositiveInt | None = None
    """The most crops of one character."""
    per_scene: NonNegativeInt = 3
    """The most frames from each scene of a video or an animation; 0 leaves videos out."""
    upscaler: Location | None = None
    """A super-resolution model for small crops, such as Real-ESRGAN's; by default Lanczos."""
    device: str = "auto"
    """For YOLO and the upscaler; or cpu, cuda, cuda:1 or mps."""
    workers: NonNegativeInt | None = None
    """Processes; by default one for each core, and at most four on a GPU."""
    overwrite: bool = False
    """Make the dataset again, without the crops of missing files. Its detections are reused."""
    crop: Preset = Preset()
    detector: Annotated[DetectorSettings, BeforeValidator(_detector), Field(default="yolo", validate_default=True)]
    """yolo, cascade or boxes; or a dict of its `name` and its settings, such as `weights` and `threshold`."""

    @property
    def uses_torch(self) -> bool:
        return self.detector.name == "yolo" or bool(self.upscaler)

    @classmethod
    def with_preset(cls, values: Mapping[str, object]) -> Self:
        """`crop` and `detector` are each a name, or a dict of settings that may hold a `name`. Keys may be dotted."""
        flat = {f"{key}.name" if key in ("crop", "detector") else key: value for key, value in flatten(values).items()}
        preset = presets.read("crop", str(flat.pop("crop.name", "portrait")))
        return cls.parse(nested(preset | flat))
