"""The settings of `clips`."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from anigen.data.ingest.settings import Building, SourceAndOut
from anigen.data.store.clips import SHORTEST
from anigen.runtime.settings import Side, UserPath


class Clipping(Building, SourceAndOut):
    source: UserPath
    """A video or an animated picture; a folder of those, or of frames; an MNIST file; or builtin:shots."""
    resolution: Side | None = None
    """The shorter side at most; by default 256. The shape is kept."""
    frames: int = Field(24, ge=2 * SHORTEST - 1, le=1000)  # so that any scene divides into clips that are long enough
    """The most drawings in a clip."""
    held: NonNegativeFloat = 24.0
    """A frame in which no small block changes by more than this, of 255, repeats the drawing before."""
    cut: PositiveFloat = 15.0
    """The least change that can be a cut, on PySceneDetect's scale."""
    letterbox: bool = True
    """Remove black bars."""
    subtitles: float = Field(0.0, ge=0, le=0.5)
    """Cut this share off the bottom, such as 0.15."""
    duplicates: bool = False
    """Keep clips that repeat another scene's, such as openings."""
    held_out: float = Field(0.1, ge=0, le=1)
    """The share that training leaves for evaluation."""
    split: Literal["source", "scene"] | None = None
    """Hold out each whole source, or each scene; by default source, if there are ten."""
    count: PositiveInt = 5000
    """Clips to make from MNIST or the built-in drawings."""
    overwrite: bool = False
    """Make the dataset again, without the clips of missing files. Footage keeps its split."""
