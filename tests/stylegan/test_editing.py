import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

import anigen
from anigen.data.imaging.tensors import to_tensor
from anigen.data.synthetic import draw_figure
from anigen.metrics.fidelity import psnr
from anigen.pretrained.boxes import Box, Detection
from anigen.pretrained.cascade import Cascade
from anigen.stylegan import figures, stored
from anigen.stylegan.editing import linear
from anigen.stylegan.editing.assessor import relativistic_hinge
from tests.support.helpers import command, refused, train_gan, write_drawings


@pytest.fixture
def run(gan):
    return Path(shutil.copytree(gan, "run"))


def directions(run, name, **settings):
    command("directions", **{"run": run, "name": name, "steps": 3, "batch": 4, **settings})
    return stored.read(Path(run, "directions", f"{name}.safetensors"))[0]


def pixels(pictures):
    return np.stack(pictures).astype(float)


def cells(path, rows, columns):
    """A labelled sheet's pictures, at their own size."""
    return np.asarray(Image.open(path))[-96 * rows :: 6, -96 * columns :: 6]


def redness(pictures):
    x = pixels(pictures)
    return (x[..., 0] - x[..., 1:].mean(-1)).mean()


@pytest.fixture
def reddened(run):
    """The GAN's own pictures, tinted."""
    Path("red").mkdir()
    for i, picture in enumerate(anigen.load(run).sample(seeds=range(100, 164))):
        Image.blend(picture, Image.new("RGB", picture.size, "red"), 0.5).save(f"red/{i}.png")
    return "red"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["advstyle", "interfacegan", "ganspace"])
def test_a_direction_learned_from_positives_alone_adds_their_trait(run, reddened, monkeypatch, method):
    monkeypatch.setattr(linear, "_SCORED", 2000)
    directions(run, "red", positives=reddened, method=method, steps=60, batch=8, calibrate=False)
    model = anigen.load(run)
    less, plain, more = (redness(model.sample(seeds=range(32), edit=f"red:{each}")) for each in (-1, 0, 1))
    assert more > plain + 2 and (method != "advstyle" or less < plain < more - 20)


def test_the_most_like_component_is_chosen_either_way(gan):
    model, layers = anigen.load(gan), range(6)
    components = linear.sefa(model, layers, [])[:3]
    for sign in (1, -1):
        torch.manual_seed(0)
        target = model.generator(model.random_styles(linear._TRIED_PICTURES) + sign * components[1]).mean(0)
        torch.manual_seed(0)
        found = linear.most_like(
            model, lambda x, target=target: -(x.mean(0) - target).square().mean()[None], components, layers, []
        )
        assert torch.equal(found, sign * components[1])


@pytest.mark.slow
def test_the_identity_loss_holds_the_picture(run, reddened):
    changes = []
    for identity in (0, 20):
        directions(run, "red", positives=reddened, steps=30, identity=identity, overwrite=True)
        model = anigen.load(run)
        changes.append(
            np.abs(pixels(model.sample(seeds=range(8), edit="red")) - pixels(model.sample(seeds=range(8)))).mean()
        )
    assert changes[1] < changes[0] / 2


def test_the_hinge_and_the_components_have_their_known_values(gan):
    assert relativistic_hinge(torch.tensor([2.0, 4]), torch.tensor([0.0, 2])) == 0
    assert relativistic_hinge(torch.zeros(2), torch.zeros(2)) == 2
    w = torch.randn(20_000, 3) * torch.tensor([1, 5, 2])
    torch.testing.assert_close(
        linear._leading(w.T.cov(), w), torch.tensor([[0.0, 10, 0], [0, 0, 4], [2, 0, 0]]), atol=0.2, rtol=0
    )
    model = anigen.load(gan)
    weight = torch.nn.functional.normalize(model.generator.convs[1].affine.weight)
    first = torch.nn.functional.normalize(linear.sefa(model, [1], [])[0], dim=0)
    assert (weight @ first).norm() == pytest.approx(torch.linalg.matrix_norm(weight, 2).item(), rel=1e-4)


def test_edits_add_up_on_their_layers(run):
    a, b = (
        directions(run, "a", method="ganspace", component=0),
        directions(run, "髪 2", tag="Blue_Hair", layers="2-3", calibrate=False),
    )
    assert not b[[0, 1, 4, 5]].any() and b[2].any()
    model = anigen.load(run)

    def drawn(shift):
        return next(model.render([model.styles(7, truncation=0.5) + shift]))

    mask = torch.tensor([0, 0, 0, 1, 1, 0])[:, None]
    for options, shift in [({}, 1.5 * a - b), ({"layers": "3-4"}, (1.5 * a - b) * mask)]:
        picture = model.sample(seeds=7, truncation=0.5, edit="a:1.5, 髪 2:-1", **options)
        assert torch.equal(to_tensor(np.stack(picture)), drawn(shift)) and not torch.equal(drawn(shift), drawn(0))


def test_a_sweep_is_a_grid_or_a_video(run, monkeypatch):
    labels, labelled = [], figures.labelled_grid
    monkeypatch.setattr(figures, "labelled_grid", lambda *given: labels.append(given[1:]) or labelled(*given))
    directions(run, "a", method="sefa", component=1)
    command("sample", run=run, seeds="3-4", edit="a:2", strengths="-1,0,1", video="mp4", frames=5, out="out")
    sheet, model = cells("out/grid.png", 2, 3), anigen.load(run)
    assert np.array_equal(sheet[16:, :16], model.sample(seeds=4, edit="a:-2")[0])
    assert labels[-1] == (["seed 3", "seed 4"], ["a -2", "a 0", "a 2"])
    with av.open("out/loop.mp4") as video:
        assert len(list(video.decode(video=0))) == 20


@pytest.mark.slow
def test_directions_are_not_mixed_up(run, dataset, trained):
    directions(run, "a", method="ganspace", component=0)
    command("sample", run=run, seeds=0, edit="a", out="out")
    untagged = write_drawings(Path("untagged"), 2, tags=False)
    for settings, message in [
        ({"component": 1}, "made with other settings"),
        ({"component": None}, "Give one of positives="),
        ({"component": None, "tag": "blu hair"}, "nearest known: blue hair"),
        ({"component": None, "tag": "blue hair", "data": untagged}, "have no tags.*positives="),
        ({"name": "../a"}, "name="),
        ({"run": trained}, "needs model=stylegan"),
    ]:
        with refused(message):
            directions(**{"run": run, "name": "a", "method": "ganspace", "component": 0, **settings})
    directions(run, "a", method="ganspace", component=1, overwrite=True)
    for edit, message in [("a", "made with shift="), ("b", 'no direction "b".*has a')]:
        with refused(message):
            command("sample", run=run, seeds=0, edit=edit, out="out")
    train_gan(dataset, run, kimg=0.168)
    with refused("other weights.*checkpoint=0.16"):
        command("sample", run=run, edit="a")
    command("sample", run=run, edit="a", checkpoint="0.16", seeds=0)


@pytest.mark.slow
def test_a_picture_that_the_gan_can_draw_is_found_and_edited(run, vgg):
    directions(run, "a", method="ganspace", component=0)
    anigen.load(run).sample(seeds=5)[0].save("real.png")
    command("project", run=run, image="real.png", out="me", vgg=vgg, steps=150)
    target, projected = (to_tensor(np.array(Image.open(f"me/{name}.png"))[None]) for name in ("target", "projected"))
    others = to_tensor(np.stack(anigen.load(run).sample(seeds=range(6, 70))))
    assert psnr(projected, target) > psnr(others, target).max() + 10
    command("sample", run=run, latent="me/latent.safetensors", edit="a", strengths="0,1", out="out")
    plain, edited = np.hsplit(cells("out/grid.png", 1, 2), 2)
    assert np.array_equal(plain, Image.open("me/projected.png")) and not np.array_equal(plain, edited)
    with refused("made with other settings"):
        command("project", run=run, image="real.png", out="me", vgg=vgg, steps=2)


def test_the_largest_face_is_cropped_first(run, vgg, monkeypatch):
    picture = draw_figure(0, 128).image
    picture.save("art.png")
    found = [Detection("face", Box(0, 0, 10, 10), 9), Detection("face", Box(40, 30, 72, 62), 5)]
    monkeypatch.setattr(Cascade, "__call__", lambda *_: [found])
    settings = {"run": run, "image": "art.png", "vgg": vgg, "steps": 1, "face_detector": "faces.xml"}
    command("project", out="me", margins="[0.5,0.5,0.5,0.5]", **settings)
    assert np.array_equal(
        Image.open("me/target.png"), picture.crop((24, 14, 88, 78)).resize((16, 16), Image.Resampling.LANCZOS)
    )
    assert str(Path.cwd()) not in json.dumps(Image.open("me/target.png").info)
    found.clear()
    with refused("No face is found"):
        command("project", **settings)


@pytest.mark.slow
def test_pictures_name_no_folder_of_a_direction_and_checkpoints_are_not_compared_with_one(dataset):
    run = train_gan(dataset, "private/run", snapshot_kimg=0.008)
    command("directions", run=run, name="first", method="sefa", component=0)
    file = (run / "directions/first.safetensors").resolve()
    command("sample", run=run, seeds=0, edit=f"{file}:2", out="one")
    command("sample", run=run, seeds=0, rows=f"edit:{file}:1|first:2", out="rows")
    command("sample", run=run, seeds=0, rows=f"checkpoint:{run}/checkpoints/000000.008.safetensors", out="early")
    recorded = [Image.open(f"{out}/grid.png").info["parameters"] for out in ("one", "rows", "early")]
    assert "first.safetensors:2" in recorded[0] and "private" not in "".join(recorded)
    with refused("edit= fits only the snapshot.*Leave out edit="):
        command("sample", run=run, rows="checkpoint", edit="first")
