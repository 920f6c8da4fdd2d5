"""Real pictures with junk planted among them. A junk picture's name starts with its kind."""

import io
import random
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from benchmarks.common import WORK, command, faces_archive, real_data

Picture = Image.Image
SOURCES = {64: "faces/anime_faces_64.tar", 256: "portraits/anime_portraits_256.tar"}  # by side

# The discriminator's score was chosen on the first six, and the pretrained features' on all of these.
TUNED = "scenery", "zoom", "neighbour", "caption", "blur", "grey"
UNTUNED = "rotated", "border", "negative", "noise"
FURTHER = "posterised", "sharpened", "tinted", "shaken", "washed", "censored"
LATER = "jpeg", "pixelated", "watermark", "collage", "stretched", "truncated", "dark", "dissolve"
# These were written down before the score of pretrained features was settled, and took no part in it.
HELD_OUT = "interlaced", "subtitled", "tilted", "sketch", "dithered", "gutter", "distant", "overexposed"


def files_in(archive: Path) -> list[bytes]:
    with tarfile.open(archive) as tar:
        pictures = (member for member in tar if member.name.endswith((".jpg", ".webp")))
        return [file.read() for member in pictures if (file := tar.extractfile(member))]


def decoded(file: bytes) -> Picture:
    return Image.open(io.BytesIO(file)).convert("RGB")


class Spoiler:
    """Each method turns a face into one kind of junk. Lengths are written for 64 px, and grow with the faces."""

    def __init__(self, faces: Sequence[Picture], seed: int = 0) -> None:
        self._rng, self._faces, self._size = random.Random(seed), faces, faces[0].size
        self._unit = faces[0].width // 64
        self._pages = files_in(real_data("illustrations/pepper_and_carrot.tar"))

    def _piece(self, picture: Picture, x: float, y: float, width: float, height: float) -> Picture:
        return picture.crop((x, y, x + width, y + height)).resize(self._size, Image.Resampling.LANCZOS)

    def _letters(self, count: int) -> str:
        return "".join(self._rng.choices("abcdefghiklmnop  ", k=count))

    def scenery(self, _: Picture) -> Picture:
        page, side = decoded(self._rng.choice(self._pages)), self._rng.randrange(64, 200) + 64 * (self._unit - 1)
        x, y = (self._rng.randrange(max(1, length - side)) for length in page.size)
        return self._piece(page, x, y, side, side)

    def zoom(self, face: Picture) -> Picture:
        x, y = (self._rng.choice((0, 24)) * self._unit for _ in "xy")
        return self._piece(face, x, y, 40 * self._unit, 40 * self._unit)

    def neighbour(self, face: Picture) -> Picture:
        both, side = Image.new("RGB", self._size), self._rng.choice((-1, 1)) * self._unit
        both.paste(face, (-16 * side, 0))
        both.paste(self._rng.choice(self._faces), (38 * side, 0))
        return both

    def caption(self, face: Picture) -> Picture:
        draw, (bar, ink) = ImageDraw.Draw(face := face.copy()), self._rng.sample(["white", "black"], 2)
        draw.rectangle((0, 50 * self._unit, *self._size), bar)
        draw.text((2 * self._unit, 51 * self._unit), self._letters(12), ink, font_size=10 * self._unit)
        return face

    def blur(self, face: Picture) -> Picture:
        return face.filter(ImageFilter.GaussianBlur(self._rng.uniform(1.5, 2.5) * self._unit**0.5))

    def grey(self, face: Picture) -> Picture:
        return face.convert("L").convert("RGB")

    def rotated(self, face: Picture) -> Picture:
        return face.rotate(self._rng.choice((90, 180, 270)))

    def border(self, face: Picture) -> Picture:
        return ImageOps.expand(face, 14 * self._unit, self._rng.choice(("white", "black"))).resize(self._size)

    def negative(self, face: Picture) -> Picture:
        return ImageOps.invert(face)

    def noise(self, face: Picture) -> Picture:
        grain = np.random.default_rng(self._rng.randrange(2**32)).normal(0, 40, (*self._size, 3))
        return Image.fromarray((np.asarray(face) + grain).clip(0, 255).astype(np.uint8))

    def posterised(self, face: Picture) -> Picture:
        return ImageOps.posterize(face, 2)

    def sharpened(self, face: Picture) -> Picture:
        return face.filter(ImageFilter.UnsharpMask(2, self._rng.randrange(300, 500), 0))

    def tinted(self, face: Picture) -> Picture:
        """Red and blue change places, as when OpenCV's pixels are saved by another library."""
        return Image.merge("RGB", face.split()[::-1])

    def shaken(self, face: Picture) -> Picture:
        steps, axis = range(self._rng.randrange(6, 10) * self._unit), self._rng.randrange(2)
        return Image.fromarray(np.mean([np.roll(np.asarray(face), step, axis) for step in steps], 0).astype(np.uint8))

    def washed(self, face: Picture) -> Picture:
        return Image.blend(face, Image.new("RGB", self._size, "white"), self._rng.uniform(0.6, 0.75))

    def censored(self, face: Picture) -> Picture:
        x, y = (self._rng.randrange(10, 30) for _ in "xy")
        ImageDraw.Draw(face := face.copy()).rectangle([self._unit * n for n in (x, y, x + 26, y + 16)], "black")
        return face

    def jpeg(self, face: Picture) -> Picture:
        face.save(file := io.BytesIO(), "JPEG", quality=self._rng.randrange(5, 13))
        return decoded(file.getvalue())

    def pixelated(self, face: Picture) -> Picture:
        return face.reduce(self._rng.choice((3, 4, 5))).resize(self._size, Image.Resampling.NEAREST)

    def watermark(self, face: Picture) -> Picture:
        draw = ImageDraw.Draw(mask := Image.new("L", self._size))
        for y in (4, 24, 44):
            draw.text((0, y * self._unit), self._letters(9).upper(), 170, font_size=13 * self._unit)
        return Image.composite(Image.new("RGB", self._size, "white"), face, mask.rotate(self._rng.uniform(-30, 30)))

    def collage(self, face: Picture) -> Picture:
        sheet, half = Image.new("RGB", self._size), face.width // 2
        for i, each in enumerate([face, *self._rng.sample(self._faces, 3)]):
            sheet.paste(each.reduce(2), (i % 2 * half, i // 2 * half))
        return sheet

    def stretched(self, face: Picture) -> Picture:
        """As when a 16:9 frame is taken for a square one."""
        side, part = face.width, face.width * 9 // 16
        boxes = ((side - part) // 2, 0, part, side), (0, (side - part) // 2, side, part)
        return self._piece(face, *self._rng.choice(boxes))

    def truncated(self, face: Picture) -> Picture:
        """A download that stopped."""
        top = self._rng.randrange(26, 48) * self._unit
        ImageDraw.Draw(face := face.copy()).rectangle((0, top, *self._size), (128, 128, 128))
        return face

    def dark(self, face: Picture) -> Picture:
        return ImageEnhance.Brightness(face).enhance(self._rng.uniform(0.15, 0.3))

    def dissolve(self, face: Picture) -> Picture:
        return Image.blend(face, self._rng.choice(self._faces), self._rng.uniform(0.4, 0.6))

    def interlaced(self, face: Picture) -> Picture:
        pixels = np.array(face)
        pixels[::2] = np.roll(pixels[::2], self._rng.randrange(2, 5) * self._unit, 1)
        return Image.fromarray(pixels)

    def subtitled(self, face: Picture) -> Picture:
        draw, unit, words = ImageDraw.Draw(face := face.copy()), self._unit, self._letters(18)
        draw.text((0, 52 * unit), words, "white", font_size=8 * unit, stroke_width=(unit + 1) // 2, stroke_fill="black")
        return face

    def tilted(self, face: Picture) -> Picture:
        angle = self._rng.choice((-1, 1)) * self._rng.uniform(20, 40)
        return face.rotate(angle, Image.Resampling.BICUBIC, fillcolor=self._rng.choice(("white", "black")))

    def sketch(self, face: Picture) -> Picture:
        return face.convert("L").filter(ImageFilter.CONTOUR).convert("RGB")

    def dithered(self, face: Picture) -> Picture:
        return face.convert("P", palette=Image.Palette.WEB).convert("RGB")

    def gutter(self, face: Picture) -> Picture:
        """A crop that runs into a comic's next panel."""
        x, other = self._rng.randrange(44, 52) * self._unit, self.scenery(face)
        (face := face.copy()).paste(other, (x, 0))
        ImageDraw.Draw(face).rectangle((x, -9, x + 4 * self._unit, face.height + 9), "white", "black", self._unit)
        return face

    def distant(self, face: Picture) -> Picture:
        scene = self.scenery(face)
        scene.paste(face.reduce(2), (self._rng.randrange(32) * self._unit, self._rng.randrange(32) * self._unit))
        return scene

    def overexposed(self, face: Picture) -> Picture:
        return ImageEnhance.Brightness(face).enhance(self._rng.uniform(2, 2.8))


def drawn(side: int, clean: int, kinds: Sequence[str], each: int, seed: int = 0) -> Iterator[tuple[str, Picture]]:
    """Names and pictures: the same `clean` real ones for any seed, then junk that is made of others."""
    random.Random(0).shuffle(files := files_in(real_data(SOURCES[side])))
    yield from ((f"face-{i}", decoded(file)) for i, file in enumerate(files[:clean]))
    others = list(map(decoded, random.Random(seed).sample(files[clean:], 2 * each * len(kinds))))
    spoiler = Spoiler(others[1::2], seed)
    for i, (kind, face) in enumerate(zip([*kinds] * each, others[::2], strict=True)):
        yield f"{kind}-{i}", getattr(spoiler, kind)(face)


def with_junk(side: int, kinds: Sequence[str], seed: int) -> Path:
    """A dataset of 1,000 real pictures, and 3% more that are junk. All have one name, and so share cached features."""
    folder = WORK / f"junk-{kinds[0]}-{side}-{seed}" / "planted"
    if not (folder / "manifest.json").exists():
        with tempfile.TemporaryDirectory() as files:
            for name, picture in drawn(side, 1000, kinds, 32 // len(kinds), seed):
                picture.save(Path(files, f"{name}.png"), compress_level=1)
            command("data_prep", "pack", f"source={files}", f"out={folder}", f"resolution={side}")
    return folder


def planted(share: float, resolution: int) -> Path:
    """A dataset in which that share of the faces is replaced: two thirds by the tuned kinds."""
    folder = WORK / f"junk-{share:g}-{resolution}"
    if not (folder / "manifest.json").exists():
        faces, files = list(map(decoded, files_in(faces_archive()))), Path(f"{folder}-files")
        spoiler, kinds = Spoiler(faces), [*TUNED * 4, *UNTUNED * 3]
        chosen = random.Random(1).sample(range(len(faces)), round(share * len(faces)))
        junk = {i: kinds[n % len(kinds)] for n, i in enumerate(chosen)}
        files.mkdir(parents=True, exist_ok=True)
        for i, face in enumerate(faces):
            spoil: Callable[[Picture], Picture] = getattr(spoiler, junk[i]) if i in junk else Picture.copy
            spoil(face).save(files / f"{junk.get(i, 'face')}-{i}.png", compress_level=1)
        command("data_prep", "pack", f"source={files}", f"out={folder}", f"resolution={resolution}")
    return folder
