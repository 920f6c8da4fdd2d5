"""Reading boxes. Every form describes one face, at 20, 10, 60, 50 of a picture of 200 by 100."""

import json
from pathlib import Path

import pytest

from anigen.data.imaging.images import Unusable
from anigen.data.sources import open_source
from anigen.runtime.errors import UserError
from data_prep.detection.annotations import read_annotations
from data_prep.detection.formats import FORMATS
from tests.support.helpers import command, flat, packed, table, write_files
from tests.support.scenes import crop

YOLO = "0 0.2 0.3 0.2 0.4\n"
COCO = {
    "images": [{"id": 7, "file_name": "a.b.png", "width": 400, "height": 200}],
    "annotations": [{"image_id": 7, "category_id": 3, "bbox": [40, 20, 80, 80]}],
    "categories": [{"id": 3, "name": "face"}],
}
VOC = """<annotation><filename>stale.jpg</filename><size><width>{}</width><height>{}</height></size><object>
<name>face</name><bndbox><xmin>20</xmin><ymin>10</ymin><xmax>60.0</xmax><ymax>50</ymax></bndbox></object></annotation>"""

CVAT = """<annotations><version>1.1</version><image id="0" name="a.b.png" width="400" height="200"><tag label="day"/>
<points label="eye" points="50,50"/>{}</image></annotations>"""
RECTANGLE = {"x": 10, "y": 10, "width": 20, "height": 40, "rotation": 0, "rectanglelabels": ["Face"]}
SIZED = {"original_width": 200, "original_height": 100}
MINIMAL = {"id": 1, "image": "/data/upload/3/0a1b2c3d-a.b.png", "label": [RECTANGLE | SIZED]}
STUDIO_TABLE = 'image,label\n{},"{}"'.format(MINIMAL["image"], json.dumps(MINIMAL["label"]).replace('"', '""'))


def labelme(*shapes, **fields):
    listed = [{"label": "face", "shape_type": kind, "points": points, **fields} for kind, points in shapes]
    return json.dumps(
        {"shapes": listed, "imagePath": "..\\images\\val\\a.b.png", "imageWidth": 200, "imageHeight": 100}
    )


def studio(*values, image="/data/local-files/?d=my%20art/images/val/a.b.png"):
    """The last annotation was skipped, and the prediction is not wanted."""
    results = [{"id": f"r{value.get('id', i)}", "value": value, **SIZED} for i, value in enumerate(values)]
    wrong = [{"value": RECTANGLE | {"x": 70}, **SIZED}]
    annotations = [{"result": results}, {"result": wrong, "was_cancelled": True}]
    return json.dumps(
        [{"id": 5, "data": {"image": image}, "annotations": annotations, "predictions": [{"result": wrong}]}]
    )


def read(files, path=None):
    return annotated(files, path).by_picture


def annotated(files, path=None):
    pictures = dict.fromkeys(["images/val/a.b.png", "images/train/c.png"], b"")
    with open_source(write_files("source", pictures | files)) as entries:
        return read_annotations(entries, path and Path(path), "labels")


@pytest.mark.parametrize(
    ("files", "label"),
    [
        ({"labels/val/a.b.txt": YOLO, "labels/train/c.txt": ""}, "object"),
        (
            {"images/val/a.b.txt": "\ufeff1 0.2 0.3 0.2 0.4 0.9\r\n\r\n", "data.yaml": "names: {0: hand, 1: face}"},
            "face",
        ),
        ({"labels/a.b.txt": "0 0.1 0.1 0.3 0.2 0.2 0.5", "classes.txt": "face\n", "README.txt": "notes"}, "face"),
        ({"annotations/instances_val.json": json.dumps(COCO), "other.json": "{}"}, "face"),
        ({"Annotations/a.b.xml": VOC.format(200, 100), "other.xml": "<a/>"}, "face"),
        ({"boxes.csv": "file,x1,y1,x2,y2,character\na.b.png,20,10,60,50,dad\nc.png,,,,,\n"}, "object"),
        ({"b.csv": "\ufeffFilename;Class;xmin;ymin;xmax;ymax\r\nimages\\val\\a.b.png;face;20,0;10;60;50\r\n"}, "face"),
        ({"a.json": json.dumps(COCO).replace("40, 20, 80, 80", "120, 100, -80, -80")}, "face"),
        # Poses, with kpt_shape and without; then an oriented box, and an outline with a score.
        ({"a.b.txt": "0 0.2 0.3 0.2 0.4 0.9 0.9 0.8 0.1", "data.yaml": "kpt_shape: [2, 2]"}, "object"),
        ({"a.b.txt": "0 0.2 0.3 0.2 0.4 0.25 0.2 2 0 0 0"}, "object"),
        ({"a.b.txt": "0 0.2 0.3 0.2 0.4 0.25 0.2 0.98 0.87", "data.yaml": "kpt_shape: [1, 3]"}, "object"),
        ({"a.b.txt": "0 0.2 0.1 0.3 0.3 0.2 0.5 0.1 0.3"}, "object"),
        ({"a.b.txt": "0 0.1 0.1 0.3 0.2 0.2 0.5 0.9"}, "object"),
        ({"a.b.json": labelme(("rectangle", [[60, 50], [20, 10]]), ("point", [[1, 1]]))}, "face"),
        ({"notes/renamed.json": labelme(("circle", [[40, 30], [52, 46]]))}, "face"),
        (
            {
                "a.b.json": labelme(
                    ("polygon", [[20, 10], [30, 10], [25, 20]]), ("mask", [[50, 40], [60, 50]]), group_id=1
                )
            },
            "face",
        ),
        ({"annotations.xml": CVAT.format('<box label="face" xtl="40" ytl="20" xbr="120" ybr="100"/>')}, "face"),
        (
            {"annotations.xml": CVAT.format('<ellipse label="face" cx="80" cy="60" rx="40" ry="40" rotation="30"/>')},
            "face",
        ),
        ({"annotations.xml": CVAT.format('<polygon label="face" points="40,20;120,30;80,100"/>')}, "face"),
        ({"project-3.json": studio(RECTANGLE)}, "face"),
        (
            {"project-3.json": studio(RECTANGLE | {"x": 30, "rotation": 90}, image="https://x.test/a.b.png?key=1")},
            "face",
        ),
        (
            {
                "project-3.json": studio(
                    {"id": 1, "points": [[10, 10], [30, 20], [20, 50]]}, {"id": 1, "labels": ["Face"]}
                )
            },
            "face",
        ),
        ({"project-3.json": json.dumps([MINIMAL])}, "face"),
        ({"project-3.csv": STUDIO_TABLE}, "face"),
    ],
)
def test_every_form_gives_the_same_box(files, label):
    (found,) = read(files)["images/val/a.b.png"].detections((200, 100))
    assert (found.label, found.box) == (label, (20, 10, 60, 50))


def test_pictures_of_one_name_keep_their_own_boxes():
    table = "split,file,x1,y1,x2,y2\ntrain,c.png,1,1,9,9\nval,c.png,2,2,9,9\n"
    found = read({"images/val/c.png": b"", "boxes.csv": table})
    assert [
        (found[f"images/{s}/c.png"].boxes[0].box.x1, found[f"images/{s}/c.png"].split) for s in ("train", "val")
    ] == [(1, "train"), (2, "val")]


def test_boxes_for_another_orientation_are_not_used():
    with pytest.raises(Unusable, match="for 100x200, and upright the picture is 200x100"):
        read({"a.b.xml": VOC.format(100, 200)})["images/val/a.b.png"].detections((200, 100))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.b.txt": "blue hair"}, "Found no boxes"),
        ({"a.b.txt": "0 40 30 40 40"}, "a.b.txt, line 1: it is in pixels"),
        ({"a.b.txt": YOLO.encode("utf-16")}, "not UTF-8"),
        ({"z.txt": YOLO}, "name no picture"),
        ({"a.json": json.dumps(COCO | {"annotations": [{"image_id": 7}]})}, "lacks 'bbox'"),
        ({"a.b.xml": VOC[:50]}, "a.b.xml"),
        ({"a.csv": "file,x1,y1,x2,y2\nc.png,50,10,20,30\n"}, "not the left, top, right and bottom"),
        ({"a.csv": "file,x1,y1,x2,y2\nc.png,0.1,0.1,0.5,0.5\n"}, "in fractions"),
    ],
)
def test_mistakes(files, message):
    with pytest.raises(UserError, match=message):
        read(files)


@pytest.mark.parametrize("rest", ["0.46 0.42 0.54 0.42", "0.46 0.42 0.9 0.54 0.42 0.7 0.5 0.5 0.1 0.88"])
def test_poses_that_nothing_declares_are_announced(rest, caplog):
    (found,) = read({"c.txt": f"0 0.5 0.45 0.2 0.3 {rest}"})["images/train/c.png"].detections((400, 300))
    assert found.box == (160, 90, 240, 180) and "for poses" in caplog.text


def test_a_cvat_track_gives_each_frame_its_turned_box():
    box = '<box frame="{}" outside="{}" xtl="30" ytl="10" xbr="50" ybr="50" rotation="90"/>'
    track = f'<annotations><track id="0" label="face">{box.format(7, 0)}{box.format(8, 1)}</track></annotations>'
    found = read({"annotations.xml": track, "images/frame_000007.PNG": b"", "images/frame_000008.PNG": b""})
    boxes = [[each.box for each in found[f"images/frame_00000{i}.PNG"].detections((200, 100))] for i in (7, 8)]
    assert boxes == [[(20, 20, 60, 40)], []]


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"a.b.txt": YOLO + "0 0.2"}, "a.b.txt, line 2"),
        ({"a.b.txt": "0 1.3 0.5 0.1 0.1\n" + YOLO}, "a.b.txt, line 1"),
        ({"a.csv": STUDIO_TABLE + "\nc.png,[{original_width"}, "a.csv, task c.png"),
        ({"a.b.txt": YOLO, "c.txt": YOLO.encode("utf-16")}, "c.txt"),
        (
            {"a.json": json.dumps(COCO | {"annotations": [{"image_id": 8}, *COCO["annotations"]]})},
            "a.json, annotation 1",
        ),
        ({"a.b.xml": VOC.format(200, 100).replace("<object>", "<object/><object>")}, "a.b.xml, object 1"),
        ({"a.csv": "file,x1,y1,x2,y2\na.b.png,20,10,60,50\na.b.png,nan,1,9,9\n"}, "a.csv, row 2 below the header"),
        ({"a.b.json": labelme(("rectangle", [[5, 5]]), ("rectangle", [[20, 10], [60, 50]]))}, "a.b.json, shape 1"),
        ({"a.xml": CVAT.format('<box/><box xtl="40" ytl="20" xbr="120" ybr="100"/>')}, "a.xml, shape 3 of a.b.png"),
        ({"a.json": studio(RECTANGLE, RECTANGLE | {"x": None})}, "a.json, region 2 of task 5"),
    ],
)
def test_a_bad_box_is_named_and_costs_only_itself(files, place, caplog):
    found = annotated(files)
    assert [each.box for each in found.by_picture["images/val/a.b.png"].detections((200, 100))] == [(20, 10, 60, 50)]
    assert list(found.faults) == [place] and place in caplog.text


def test_crop_lists_bad_boxes_and_takes_no_tags_from_a_tools_table():
    cell = json.dumps([RECTANGLE | SIZED, RECTANGLE | {"width": 0}]).replace('"', '""')
    write_files(
        "art", {"a.png": flat("red", (200, 100)), "p.csv": f'id,image,label\n4,/data/upload/1/0a1b2c3d-a.png,"{cell}"'}
    )
    (sample,) = crop(crop="face", crop__min_colour=0, crop__min_sharpness=0)
    assert (sample["box"], sample["tags"]) == ([20, 10, 60, 50], [])
    assert [row["source"] for row in table("out/rejected.csv")] == ["p.csv, region 2 of task 4"]


def test_the_docs_list_every_format():
    page = (Path(__file__).parents[2] / "docs/cropping.md").read_text(encoding="utf-8")
    assert [name for name in FORMATS if f"\n| {name} |" not in page] == []


def test_boxes_are_never_taken_for_tags():
    files = {"a.png": flat("red"), "a.txt": YOLO, "boxes.csv": "split,file,x1,y1,x2,y2\ntrain,a.png,1,1,9,9\n"}
    command("pack", source=write_files("source", files), out="out")
    assert packed("out")["a.png"]["tags"] == []
