"""The picture formats that Pillow's plugins read."""

import io
import sys

import pytest
from PIL import ExifTags, Image

from anigen.data.imaging import images, plugins


@pytest.mark.parametrize("kind", ["HEIF", "JXL"])
def test_heic_and_jpeg_xl(kind, monkeypatch, caplog):
    picture, exif, file = Image.new("RGBA", (32, 16), "red"), Image.Exif(), io.BytesIO()
    picture.paste((0, 0, 0, 0), (0, 0, 16, 16))
    exif[ExifTags.Base.Orientation] = 6
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").from_pillow(picture).save(file, exif=exif.tobytes(), quality=-1)
    else:
        pytest.importorskip("pillow_jxl")
        picture.transpose(Image.Transpose.ROTATE_270).save(file, "JXL", lossless=True, exif=exif.tobytes())
    image, size = images.decode(file.getvalue())
    assert size == image.size == (16, 32)
    assert [*image.getpixel((8, 4)), *image.getpixel((8, 28))] == pytest.approx([255] * 4 + [0] * 2, abs=8)
    with pytest.raises(images.Unusable):
        images.decode(file.getvalue()[: file.tell() // 2])
    monkeypatch.setitem(sys.modules, f"pillow_{kind.lower()}", None)
    monkeypatch.setattr(plugins, "_imported", plugins._imported.__wrapped__)
    with pytest.raises(images.Unusable):
        images.decode(file.getvalue())
    assert f"pip install pillow-{kind.lower()}" in caplog.text
