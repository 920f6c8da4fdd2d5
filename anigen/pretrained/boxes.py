"""Boxes, and what detectors find in them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from anigen.data.metadata.tags import normalise

Kind = Literal["face", "figure", "hand"]
KINDS: tuple[Kind, ...] = "face", "figure", "hand"
ONLY_CLASS = "object"  # the label of a detector's only class, where its name says nothing of its kind

_NAMES: dict[str, Kind] = {"anime face": "face", "head": "face", "person": "figure", "body": "figure"}
_NAMES |= {name: kind for kind in KINDS for name in (kind, f"{kind}s")}


class Box(NamedTuple):
    """In the pixels of an upright picture. x2 and y2 lie just outside."""

    x1: float
    y1: float
    x2: float
    y2: float

    @property
    def width(self) -> float:
        return self.x2 - self.x1

    @property
    def height(self) -> float:
        return self.y2 - self.y1

    @property
    def area(self) -> float:
        return max(0, self.width) * max(0, self.height)

    def clipped(self, to: "Box") -> "Box":
        return Box(max(self.x1, to.x1), max(self.y1, to.y1), min(self.x2, to.x2), min(self.y2, to.y2))

    def joined(self, other: "Box") -> "Box":
        return Box(min(self.x1, other.x1), min(self.y1, other.y1), max(self.x2, other.x2), max(self.y2, other.y2))

    def share_inside(self, other: "Box") -> float:
        return self.clipped(other).area / self.area

    def mapped(self, scale: tuple[float, float], shift: tuple[float, float] = (0, 0)) -> "Box":
        return Box(*(value * scale[i % 2] + shift[i % 2] for i, value in enumerate(self)))

    def rounded(self) -> "Box":
        return Box(*map(round, self))

    def with_margins(self, margins: Sequence[float]) -> "Box":
        """Left, top, right and bottom, as multiples of the box's own width and height."""
        left, top, right, bottom = margins
        width, height = self.width, self.height
        return Box(self.x1 - left * width, self.y1 - top * height, self.x2 + right * width, self.y2 + bottom * height)

    def framed(self, wanted: "Box", size: tuple[int, int], aspect: float) -> "Box":
        """`wanted`, expanded to that shape. It slides and shrinks to stay inside the picture, but keeps this box."""
        core = self.clipped(wanted)
        height = min(max(wanted.height, wanted.width / aspect), size[1], size[0] / aspect)
        height = max(height, core.height, core.width / aspect)
        x1, x2 = _span(round(height * aspect), (wanted.x1 + wanted.x2) / 2, core.x1, core.x2, size[0])
        y1, y2 = _span(round(height), (wanted.y1 + wanted.y2) / 2, core.y1, core.y2, size[1])
        return Box(x1, y1, x2, y2)


def _span(length: int, centre: float, first: float, last: float, limit: int) -> tuple[int, int]:
    """As near `centre` as it can lie while it covers `first` to `last` and stays within the picture."""
    start = min(max(centre - length / 2, last - length), first)
    start = round(max(0, min(start, limit - length)))
    return start, start + length


class Detection(NamedTuple):
    label: str
    box: Box
    score: float


def kind_of(label: str) -> Kind | None:
    return _NAMES.get(normalise(label))


def labels_for(names: list[str]) -> list[str]:
    """The labels under which the classes of one detector, or one set of annotations, are reported."""
    return [ONLY_CLASS] if len(names) == 1 and not kind_of(names[0]) else list(map(normalise, names))


def within(size: tuple[int, int], detections: list[Detection]) -> list[Detection]:
    """In whole pixels inside the picture, from the top left. Boxes that are left empty are dropped."""
    fitted = [each._replace(box=each.box.rounded().clipped(Box(0, 0, *size))) for each in detections]
    return sorted((each for each in fitted if each.box.area), key=lambda each: (each.box.y1, each))
