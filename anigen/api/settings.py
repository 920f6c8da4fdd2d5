"""The settings of the functions that use a trained model. Reading them needs no torch."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from anigen.inference.settings import Location, Picture, SampleSettings
from anigen.pretrained.names import DINOV2, VGG16
from anigen.runtime.settings import Settings, UserPath
from anigen.stylegan.config import Ranges


class UsesModel(Settings):
    run: UserPath
    """A run's folder, or an exported model.safetensors."""
    checkpoint: str | None = None
    """A snapshot of the run: best, last, or its kimg; by default its export, the best if it is scored."""
    device: str = "auto"
    """One of auto, cpu, cuda, cuda:1 and mps."""


class Sample(SampleSettings, UsesModel):
    pass


class Evaluate(UsesModel):
    data: Location | None = Field(None, min_length=1)
    """The real pictures; by default those that the run trained on."""
    count: int | None = Field(None, ge=2)
    """By default 2048 samples, and FD compares only at equal counts; or 128 held-out clips or frames."""
    references: int = Field(10_000, ge=2)
    """Real pictures to compare with, at most."""
    extractor: Location = DINOV2
    """A DINOv2 model on the Hub, or a folder that holds one."""
    out: UserPath | None = None
    """The report's folder; by default the command writes to evaluations/ in the run."""
    vgg: Location = VGG16
    """For LPIPS: a model on the Hub, or a copy of its model.safetensors."""
    frames: PositiveInt | None = None
    """Frames between an in-betweener's key frames; by default 8."""
    resolution: int | str | tuple[int, int] | None = None
    """The larger resolution at which an in-betweener is also scored; by default the dataset's own."""


class FindDirection(UsesModel):
    name: str = Field(pattern=r"^\w[\w -]*$")
    """It is kept as directions/<name>.safetensors in the run."""
    positives: Location | None = None
    """A folder or dataset of pictures with the attribute, cropped as the GAN's were."""
    tag: str | None = None
    """Or those pictures of a dataset that have these tags."""
    data: Location | None = None
    """That dataset; by default the one that the run trained on."""
    method: Literal["advstyle", "interfacegan", "ganspace", "sefa"] = "advstyle"
    """Or interfacegan, ganspace or sefa."""
    component: NonNegativeInt | None = None
    """With ganspace or sefa: this component, from 0, in place of the one most like the examples."""
    layers: Ranges = None
    """The styles that it moves, coarsest first, such as 4-9; by default all."""
    prompt: str = ""
    """Tags for a conditional GAN to draw with meanwhile."""
    steps: PositiveInt = 300
    """Training steps."""
    batch: int = Field(16, ge=2)
    """Pictures in each step."""
    identity: NonNegativeFloat = 1.0
    """With advstyle or calibrate, the weight of the identity loss: higher changes less of the picture."""
    calibrate: bool = True
    """With examples: fit the move to each picture, so that it clearly has the attribute at strength 1."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the search."""
    overwrite: bool = False
    """Allow replacing a direction that was made with other settings."""


class Project(UsesModel):
    image: Picture
    """The real picture."""
    out: UserPath | None = None
    """The folder to write; by default the command makes a new one under samples/."""
    face: bool = False
    """Crop to the largest face first."""
    face_detector: Location | None = None
    """A local YOLO model or cascade for that; by default deepghs' anime one on the Hub."""
    margins: tuple[float, float, float, float] = (0.4, 0.6, 0.4, 0.3)
    """Around the face, as in the GAN's dataset. The default is crop=portrait's."""
    prompt: str = ""
    """The picture's tags, for a conditional GAN."""
    steps: PositiveInt = 500
    """Optimisation steps."""
    tether: NonNegativeFloat = 0.1
    """Holds the layers' styles together: lower fits more closely, higher edits better."""
    vgg: Location = VGG16
    """For LPIPS: a model on the Hub, or a copy of its model.safetensors."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the search."""
    overwrite: bool = False
    """Allow replacing another projection."""


class Import(Settings):
    file: UserPath
    """The other tool's file. The command also takes it without file=."""
    out: UserPath | None = None
    """A new run folder, which the command requires."""
    device: str = "auto"
    """For its previews; or cpu, cuda, cuda:1 or mps."""
    overwrite: bool = False
    """Allow replacing another import, with its grid and card; never any other file."""


class Export(UsesModel):
    device: str = "cpu"
    format: str | None = None
    """By default the model's usual one: onnx for a StyleGAN's generator; diffusers, a folder, for diffusion."""
    out: UserPath | None = None
    """A file or a folder; by default beside the weights."""
    overwrite: bool = False
    """Allow replacing another model."""


class Tags(Settings):
    run: UserPath
    """A run's folder, or an exported model.safetensors."""
    find: str = ""
    """List only tags that contain this."""
