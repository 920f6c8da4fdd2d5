"""Video as it is found: damaged, interlaced, HDR, transparent, or joined by dissolves."""

import io
import itertools
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from anigen.data.synthetic import draw_portrait
from data_prep.clipping import scenes
from data_prep.clipping.decoding import Frame, reading
from data_prep.clipping.footage import find
from tests.support.films import clips, scene, spans, write_video


def decoded(path):
    (footage,), _ = find(Path(path), Path("out"))
    with reading(footage, 1) as reader:
        return list(reader.frames(reader.size))


def error(a, b):
    return np.abs(np.asarray(a, float) - b).mean()


def walker(count):
    """A dark bar that moves 6 px each time, so that two fields of it comb."""
    frames = np.full((count, 96, 192, 3), (200, 180, 90), np.uint8)
    for i, frame in enumerate(frames):
        frame[16:80, 6 * i : 6 * i + 30] = (150, 20, 40)
    return frames


def woven(top, bottom):
    return np.where(np.arange(len(top))[:, None, None] % 2, bottom, top)


def test_a_broken_frame_costs_that_frame(caplog):
    film = scene(0, 9)
    data = write_video("ep.avi", film, "mjpeg", "yuvj444p").read_bytes()
    with av.open(io.BytesIO(data)) as container:
        broken = [bytes(packet) for packet in container.demux()][4]
    Path("ep.avi").write_bytes(data.replace(broken, bytes(len(broken))))
    (clip,) = clips("ep.avi")
    assert clip["holds"] == [1, 1, 1, 2, 1, 1, 1, 1] and error(clip["frames"], film[:4] + film[5:]) < 6
    assert "1 broken frame, from frame 4" in caplog.text


def test_a_broken_picture_in_a_folder_of_frames_costs_only_itself():
    Path("shot").mkdir()
    for i, frame in enumerate(scene(0, 4)):
        Image.fromarray(frame).save(f"shot/{i}.png")
    Path("shot/0.png").write_bytes(b"")
    assert [frame.number for frame in decoded("shot")] == [1, 2, 3]


def test_both_parts_of_a_stream_that_was_split_anywhere_give_frames():
    data = write_video("whole.vob", scene(0, 60, size=(192, 128)), "mpeg2video", g="6").read_bytes()
    middle = len(data) // 4096 * 2048
    Path("1.VOB").write_bytes(data[:middle])
    Path("2.VOB").write_bytes(data[middle:])
    counts = [len(decoded(name)) for name in ("1.VOB", "2.VOB")]
    assert min(counts) > 15 and 53 <= sum(counts) <= 60


@pytest.mark.parametrize(("name", "codec"), [("a.mts", "libx264"), ("a.m2v", "mpeg2video"), ("a.y4m", "rawvideo")])
def test_more_containers(name, codec):
    assert len(decoded(write_video(f"in/{name}", scene(0, 5), codec).parent)) == 5


@pytest.mark.parametrize("name", ["a.webp", "a.png", "a.avif", "webp.gif"])
def test_every_animated_picture_is_an_animation(name):
    Path("in").mkdir()
    first, *rest = map(Image.fromarray, film := scene(0, 4))
    kind = "WEBP" if "webp" in name else None
    first.save(
        f"in/{name}", kind, save_all=True, append_images=rest, duration=[40, 80, 200, 40], lossless=True, speed=10
    )
    frames = decoded("in")
    assert [frame.seconds for frame in frames] == pytest.approx([0, 0.04, 0.12, 0.32])
    assert error([frame.pixels for frame in frames], film) < 6


@pytest.mark.parametrize(
    ("name", "codec", "layout"), [("a.webm", "libvpx-vp9", "yuva420p"), ("a.mov", "qtrle", "argb")]
)
def test_what_is_clear_shows_white(name, codec, layout):
    cel = np.zeros((64, 96, 4), np.uint8)
    cel[16:48, 16:48] = 220, 40, 40, 255
    film = [av.VideoFrame.from_ndarray(cel, "rgba") for _ in range(2)]
    pixels = decoded(write_video(name, film, codec, layout))[1].pixels
    assert error(pixels[4, 80], 255) < 3 and error(pixels[32, 32], (220, 40, 40)) < 6


@pytest.mark.parametrize("order", [1, -1])
def test_telecine_is_undone_though_the_file_does_not_declare_it(order):
    film = walker(20)
    fields = [frame for frame, count in zip(film, itertools.cycle((2, 3))) for _ in range(count)]
    video = [woven(*pair[::order]) for pair in itertools.batched(fields, 2)]
    path = write_video(
        "dvd.mkv", video, pixels="yuv444p", times=[round(i * 1001 / 30) for i in range(25)], rate=30, crf="4"
    )
    (clip,) = clips(path, format="png")
    assert len(clip["frames"]) == 20 and max(map(error, clip["frames"], film)) < 1.5


def test_true_interlacing_is_interpolated_and_fine_stripes_are_not():
    film = walker(24)
    video = [woven(*pair) for pair in itertools.batched(film, 2)]
    for frame in decoded(write_video("tv.mkv", video, pixels="yuv444p", rate=25, crf="4")):
        assert np.abs(np.diff(frame.pixels[24:72].astype(int), axis=0)).mean() < 1
    film[:, 82::2] = 0
    frames = decoded(write_video("stripes.mkv", list(film), pixels="yuv444p", rate=25, crf="4"))
    assert max(error(frame.pixels, drawn) for frame, drawn in zip(frames, film, strict=True)) < 1.5


# BT.2408 puts white at 58% of PQ and at 75% of HLG, and an 18% grey card, sRGB's 118, at 38% of either.
@pytest.mark.parametrize(("transfer", "white", "grey"), [(16, 0.58, 100), (18, 0.75, 101)])
def test_hdr_is_tone_mapped(transfer, white, grey):
    signal = np.repeat([0, 0.38, white, 0.9], 32)[None, :, None] * np.ones((64, 1, 3))
    frame = av.VideoFrame.from_ndarray((255 * signal).round().astype(np.uint8), "rgb24")
    frame.color_trc, frame.color_primaries = transfer, 9

    def tagged(_, stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = transfer, 9

    (shown,) = decoded(write_video("uhd.mkv", [frame], pixels="yuv420p10le", prepare=tagged))
    black, card, paper, glare = shown.pixels[32, 16::32, 1].tolist()
    assert black < 3 and abs(card - grey) < 5 and 235 < paper < glare


def shot(seed, count, speed=2):
    """A pan across a portrait."""
    picture = np.asarray(draw_portrait(seed, 160).image)
    return [picture[30:126, round(speed * i) : round(speed * i) + 96] for i in range(count)]


def runs(film):
    frames = (Frame(i, np.asarray(pixels).round().astype(np.uint8), i, 1) for i, pixels in enumerate(film))
    found = (run for run in scenes.divide(frames, lambda _: None, 24, 15) if not run.reason)
    return [(run.drawings[0].start, run.drawings[-1].start) for run in found]


@pytest.mark.parametrize(("length", "through"), [(6, None), (20, None), (20, 0), (12, 255)])
def test_dissolves_and_fades_are_cuts(length, through):
    first, second = shot(1, 12 + length, 1), shot(2, 12 + length, 1)
    shares = np.arange(1, length + 1) / (length + 1)
    if through is None:
        between = [a * (1 - t) + b * t for a, b, t in zip(first[12:], second, shares, strict=False)]
    else:
        pairs = zip(first[12:], second, shares, strict=False)
        between = [through + ((a if t < 0.5 else b) - float(through)) * abs(2 * t - 1) for a, b, t in pairs]
    (_, end), (start, _) = runs([*first[:12], *between, *second[length:]])
    slack = length // 10  # frames of which a tenth is the other scene
    assert 4 <= end <= 11 + slack and 12 + length - slack <= start <= 19 + length  # a few frames more may go


@pytest.mark.parametrize("speed", [0.5, 2])
def test_a_pan_is_no_dissolve(speed):
    assert len(runs(shot(1, 30, speed))) == 1


def test_no_clip_holds_a_dissolve():
    first, second = scene(0, 16), scene(1, 16)
    between = [
        (a * (1 - i / 9) + b * (i / 9)).astype(np.uint8)
        for i, a, b in zip(range(1, 9), first[8:], second[:8], strict=True)
    ]
    assert spans(clips(write_video("ep.mkv", [*first[:8], *between, *second[8:]]))) == [(0, 7), (16, 23)]
