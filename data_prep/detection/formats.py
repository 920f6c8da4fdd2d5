"""The formats in which other tools write boxes. Each has a reader, and a line in FORMATS."""

import contextlib
import json
import math
import posixpath
import re
import unicodedata
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree import ElementTree

from anigen.data.imaging.images import SUFFIXES, Unusable
from anigen.data.metadata import tag_files
from anigen.data.metadata.tags import normalise
from anigen.data.sources import Entry
from anigen.pretrained.boxes import ONLY_CLASS, Box, Detection
from data_prep.detection.yolo_layout import YoloLayout, is_label_file

FAULTS = Unusable, LookupError, TypeError, ValueError, AttributeError, ArithmeticError, ElementTree.ParseError
IN_FRACTIONS = (1, 1)
_LABEL_FIELDS = "label", "class", "class name", "category", "kind"

Point = Sequence[Any]  # x and y, as the file writes them


@dataclass
class Page:
    """What one file says of one picture."""

    names: Sequence[str]  # that the picture may have, the likeliest first
    frame: tuple[float, float] | None = None  # the size in whose pixels the boxes are; None is the picture's own
    split: str = ""
    boxes: list[Detection] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)  # a bad box's row, and what is wrong with it

    @contextlib.contextmanager
    def row(self, place: str) -> Iterator[None]:
        """Read one box inside this, and a fault costs only that box."""
        try:
            yield
        except FAULTS as error:
            self.faults.append((place, explained(error)))

    def add(self, label: object, points: Iterable[Point], score: Any = None) -> None:
        """The box around the points. Tools write a box that was dragged upwards with its corners reversed."""
        xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
        box, sureness = Box(min(xs), min(ys), max(xs), max(ys)), float(1 if score in (None, "") else score)
        if not all(map(math.isfinite, (*xs, *ys, sureness))):
            raise ValueError("it has a number that is not finite")
        if not box.area:
            raise ValueError("it has no width, or no height")
        if self.frame and not box.clipped(Box(0, 0, *self.frame)).area:
            raise ValueError("it lies outside the picture")
        self.boxes.append(Detection(normalise(str(label)), box, sureness))


def explained(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)


def stem(file: Entry) -> str:
    return posixpath.splitext(posixpath.basename(file.name))[0]


def _frame(width: Any, height: Any) -> tuple[float, float] | None:
    return (float(width), float(height)) if float(width or 0) > 0 and float(height or 0) > 0 else None


def _rectangle(x: float, y: float, width: float, height: float, degrees: float, pivot: Point) -> list[Point]:
    """Its corners, turned clockwise about the pivot."""
    turn, centre = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees))), complex(*pivot)
    corners = (complex(x + right * width, y + down * height) for right in (0, 1) for down in (0, 1))
    return [(each.real, each.imag) for each in (centre + (corner - centre) * turn for corner in corners)]


def _ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> list[Point]:
    """Two corners of the box around it, from its centre and radii."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    dx, dy = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return [(x - dx, y - dy), (x + dx, y + dy)]


def _json(file: Entry, *marks: bytes) -> Any:
    """None unless it has one of the marks, so that no other JSON is parsed, or blamed."""
    letters = (data := file.read()).replace(b"\0", b"")
    return tag_files.parse_json(data) if any(mark in letters for mark in marks) else None


def _xml(file: Entry, tag: str) -> ElementTree.Element | None:
    if not re.search(rf"<{tag}[\s>]".encode(), (data := file.read()).replace(b"\0", b"")):
        return None
    return root if (root := ElementTree.fromstring(data)).tag == tag else None


def _coco(file: Entry, _: YoloLayout) -> Iterator[Page]:
    contents = _json(file, b"annotations")
    if not isinstance(contents, dict) or not {"images", "annotations"} <= contents.keys():
        return
    classes = {each["id"]: each["name"] for each in contents.get("categories", ())}
    pages = {
        each["id"]: Page([each["file_name"]], _frame(each.get("width"), each.get("height")))
        for each in contents["images"]
    }
    strays = Page([])
    for number, each in enumerate(contents["annotations"], 1):
        page = pages.get(each.get("image_id"), strays) if isinstance(each, dict) else strays
        with page.row(f"annotation {number}"):
            if page is strays:
                raise ValueError("its image_id is not among the images")
            if not each.get("iscrowd"):
                x, y, width, height = map(float, each["bbox"])
                label = classes.get(category := each.get("category_id", 0), category)
                page.add(label, [(x, y), (x + width, y + height)], each.get("score"))
    yield from (*pages.values(), strays)


def _voc(file: Entry, _: YoloLayout) -> Iterator[Page]:
    """The picture is the one named like the file, since the name inside is often stale."""
    if (root := _xml(file, "annotation")) is None:
        return
    page = Page([stem(file)], _frame(root.findtext("size/width"), root.findtext("size/height")))
    for number, each in enumerate(root.findall("object"), 1):
        with page.row(f"object {number}"):
            corners = [[each.findtext(f"bndbox/{axis}{end}", "") for axis in "xy"] for end in ("min", "max")]
            page.add(each.findtext("name", ONLY_CLASS), corners)
    yield page


def _yolo(file: Entry, layout: YoloLayout) -> Iterator[Page]:
    """A line is a class, then a centre and a size with any keypoints, or else an outline; then perhaps a score."""
    if not is_label_file(data := file.read()):
        return
    page = Page([stem(file)], IN_FRACTIONS)
    for number, line in enumerate(tag_files.decode(data).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        with page.row(f"line {number}"):
            if not tag_files.YOLO_LINE.fullmatch(line):
                raise ValueError("it is not a class and at least four numbers")
            index, *values = map(float, line.split())
            if len(values) > 5 and layout.keypoints and len(values) - layout.keypoints in (4, 5):
                del values[4 : 4 + layout.keypoints]
            if max(values) > 1.5:
                raise ValueError("it is in pixels, and not in fractions of the picture")
            score = values.pop() if len(values) % 2 else None
            points: list[Point] = list(zip(values[::2], values[1::2], strict=True))
            if len(points) == 2:
                points = _ellipse(values[0], values[1], values[2] / 2, values[3] / 2)
            page.add(layout.classes[int(index)] if index < len(layout.classes) else int(index), points, score)
    yield page


def _table(file: Entry, _: YoloLayout) -> Iterator[Page]:
    """A row without corners names a picture that holds nothing."""
    records = tag_files.csv_records(tag_files.decode(file.read()), ("source", *tag_files.FILE_FIELDS))
    fields = {name for record in records for name in record}
    corners = next((names for names in tag_files.BOX_FIELDS if fields.issuperset(names)), None)
    naming = next((name for name in ("source", *tag_files.FILE_FIELDS) if name in fields), None)
    if not corners or not naming:
        return
    for number, record in enumerate(records, 1):
        if not record.get(naming):
            continue
        page = Page([record[naming]], None, record.get("split", ""))
        cells = (unicodedata.normalize("NFKC", record.get(name, "")) for name in (*corners, "score"))
        *values, score = (cell.replace(",", ".") for cell in cells)  # a decimal comma
        with page.row(f"row {number} below the header"):
            if any(values):
                x1, y1, x2, y2 = map(float, values)
                if x2 < x1 or y2 < y1:  # the last two may be a width and a height
                    raise ValueError(f"{x1:g}, {y1:g}, {x2:g}, {y2:g} are not the left, top, right and bottom of a box")
                if max(x2, y2) <= 1:
                    raise ValueError("it is in fractions of the picture, and not in pixels")
                page.add(next(filter(None, map(record.get, _LABEL_FIELDS)), ONLY_CLASS), [(x1, y1), (x2, y2)], score)
        yield page


def _labelme(file: Entry, _: YoloLayout) -> Iterator[Page]:
    """Shapes with one label and one `group_id` are the parts of one thing."""
    contents = _json(file, b'"shapes"')
    if not isinstance(contents, dict) or not {"shapes", "imagePath"} <= contents.keys():
        return
    page = Page([stem(file), contents["imagePath"]], _frame(contents.get("imageWidth"), contents.get("imageHeight")))
    groups: dict[object, int] = {}  # each one's place among the boxes
    for number, shape in enumerate(contents["shapes"], 1):
        with page.row(f"shape {number}"):
            kind, points = shape.get("shape_type"), shape["points"]
            if kind in ("point", "points", "line", "linestrip"):
                continue
            if kind == "circle":  # its centre, and a point on it
                points = _ellipse(points[0][0], points[0][1], radius := math.dist(*points), radius)
            page.add(shape["label"], points, shape.get("score"))
            if (group := shape.get("group_id")) is not None:
                first = groups.setdefault((shape["label"], group), len(page.boxes) - 1)
                if first < len(page.boxes) - 1:
                    whole = page.boxes[first]
                    page.boxes[first] = whole._replace(box=whole.box.joined(page.boxes.pop().box))
    yield page


def _cvat(file: Entry, _: YoloLayout) -> Iterator[Page]:
    """CVAT for images lists pictures. CVAT for video lists tracks, whose frames it exports as frame_000000.png."""
    if (root := _xml(file, "annotations")) is None:
        return
    for image in root.findall("image"):
        page = Page([image.attrib["name"]], _frame(image.get("width"), image.get("height")), image.get("subset", ""))
        for number, shape in enumerate(image, 1):
            with page.row(f"shape {number} of {page.names[0]}"):
                _add_cvat_shape(page, shape, shape.get("label"))
        yield page
    frame = _frame(root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height"))
    for track in root.findall("track"):
        for shape in track:
            page = Page([f"frame_{shape.get('frame', ''):0>6}"], frame, track.get("subset", ""))
            with page.row(f"frame {shape.get('frame')} of track {track.get('id')}"):
                _add_cvat_shape(page, shape, track.get("label"))
            yield page


def _add_cvat_shape(page: Page, shape: ElementTree.Element, label: str | None) -> None:
    def numbers(names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names.split()]

    label, degrees = label or ONLY_CLASS, float(shape.get("rotation", 0))
    match shape.tag if shape.get("outside") != "1" else None:
        case "box":
            x1, y1, x2, y2 = numbers("xtl ytl xbr ybr")
            page.add(label, _rectangle(x1, y1, x2 - x1, y2 - y1, degrees, ((x1 + x2) / 2, (y1 + y2) / 2)))
        case "ellipse":
            x, y, across, down = numbers("cx cy rx ry")
            page.add(label, _ellipse(x, y, across, down, degrees))
        case "mask":
            x, y, width, height = numbers("left top width height")
            page.add(label, [(x, y), (x + width, y + height)])
        case "polygon":
            page.add(label, [point.split(",") for point in shape.attrib["points"].split(";")])


def _label_studio(file: Entry, _: YoloLayout) -> Iterator[Page]:
    """Its JSON, its JSON-MIN, or its CSV, whose cells hold the lists of JSON-MIN."""
    if file.name.lower().endswith(".json"):
        contents = _json(file, b'"original_width"', b'"rectanglelabels"', b'"polygonlabels"')
    elif b"original_width" in (data := file.read()):
        contents = tag_files.csv_records(tag_files.decode(data))
    else:
        return
    for task in contents if isinstance(contents, list) else [contents]:
        if not isinstance(task, dict):
            continue
        about: Any = task["task"] if isinstance(task.get("task"), dict) else task  # a storage's file is one annotation
        texts = (each for each in about.get("data", about).values() if isinstance(each, str))
        if not (names := [name for name in map(_path_in_address, texts) if name.lower().endswith(SUFFIXES)]):
            continue
        page, place = Page(names, IN_FRACTIONS), f"task {about.get('id', names[0])}"
        for key in [key for key, cell in task.items() if isinstance(cell, str) and "original_width" in cell]:
            with page.row(place):
                task[key] = json.loads(task[key])
        for number, region in enumerate(_regions(task), 1):
            with page.row(f"region {number} of {place}"):
                _add_region(page, region)
        yield page


def _path_in_address(address: str) -> str:
    """Local files are served as /data/local-files/?d=PATH, and a bucket's address may end in a signature."""
    return urllib.parse.unquote(address.partition("/?d=")[2] or address.partition("?")[0])


def _regions(task: dict[str, Any]) -> list[dict[str, Any]]:
    """Of the last annotation that was not skipped, else of the last prediction. Each is made one flat dict."""
    if "data" not in task and "result" not in task:
        return [each for cell in task.values() if isinstance(cell, list) for each in cell if isinstance(each, dict)]
    given = [*task.get("predictions", ()), *task.get("completions", ()), *task.get("annotations", ()), task]
    done = [each for each in given if isinstance(each, dict) and "result" in each and not each.get("was_cancelled")]
    regions: dict[object, dict[str, Any]] = {}  # a shape and its labels may be two results with one id
    for number, result in enumerate(done[-1]["result"] if done else ()):
        regions.setdefault(result.get("id", number), {}).update(result | result.get("value", {}))
    return list(regions.values())


def _add_region(page: Page, region: dict[str, Any]) -> None:
    """Its numbers are percentages. A rectangle turns about its top left corner, in pixels."""
    width, height = _frame(region.get("original_width"), region.get("original_height")) or (100, 100)
    degrees = float(region.get("rotation") or 0)

    def pixels(across: Any, down: Any) -> tuple[float, float]:
        return float(across) * width / 100, float(down) * height / 100

    points: list[Point]
    if "points" in region:
        points = [pixels(*point) for point in region["points"]]
    elif "radiusX" in region:
        points = _ellipse(*pixels(region["x"], region["y"]), *pixels(region["radiusX"], region["radiusY"]), degrees)
    elif "height" in region:  # a keypoint has only a width
        corner = pixels(region["x"], region["y"])
        points = _rectangle(*corner, *pixels(region["width"], region["height"]), degrees, corner)
    else:
        return
    label = next((names[0] for key, names in region.items() if key.endswith("labels") and names), ONLY_CLASS)
    page.add(label, [(x / width, y / height) for x, y in points], region.get("score"))


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    read: Callable[[Entry, YoloLayout], Iterator[Page]]  # gives nothing for a file of another format
    untagged: bool = False  # its files look like sidecars or tables of tags, and are none


# Of several, the first that has boxes is read. A new one goes last, so that no dataset's boxes change.
FORMATS = {
    "COCO": Format((".json",), _coco),
    "Pascal VOC": Format((".xml",), _voc),
    "YOLO": Format((".txt",), _yolo),
    "CSV": Format((".csv", ".tsv"), _table),
    "labelme": Format((".json",), _labelme, untagged=True),
    "CVAT": Format((".xml",), _cvat),
    "Label Studio": Format((".json", ".csv", ".tsv"), _label_studio, untagged=True),
}
