"""The views of a picture, and the cache of their latents."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from anigen import UserError
from anigen.data.imaging.tensors import to_float, to_tensor
from anigen.data.loading.opening import open_dataset
from anigen.diffusion import augment
from anigen.diffusion.latent import config, store
from anigen.diffusion.latent.store import Latents
from anigen.diffusion.latent.views import Views
from anigen.pretrained.autoencoder import Autoencoder
from anigen.training.settings import Training
from tests.support.autoencoders import changed_copy
from tests.support.helpers import flat, write_drawings, write_tar


class Counting(Autoencoder):
    """It counts the pictures that it encodes, and is interrupted after `most`."""

    def __init__(self, folder, batch=4, most=None):
        super().__init__(str(folder), "autoencoder", torch.device("cpu"))
        self.count, self.most, self.batch = 0, most, lambda *_: batch

    def encode(self, pictures):
        if self.count == self.most:
            raise KeyboardInterrupt
        self.count += len(pictures)
        return super().encode(pictures)


def views_of(samples, views=1, mirror=True, augment=0.4, **settings):
    return Views.of(samples, SimpleNamespace(views=views, mirror=mirror, augment=augment), Training(**settings))


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANIGEN_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def data():
    return open_dataset(str(write_drawings(Path("drawings"), 10)), (12, 8))


def test_views_are_plain_then_mirrored_then_warped_and_drawn_in_their_shares():
    views = views_of(500, 6)
    assert not views.labels[:, 0].any() and (views.labels[:, 1] == [1, 0, 0, 0, 0, 0]).all()
    assert views.labels[:, 2:, 1].all() and views.labels[:, 2:, 0].mean(0).tolist() == [0.5] * 4
    assert views.labels[:, 2:, 2:].std() == pytest.approx(1, abs=0.05)
    assert np.bincount(views.choose(np.arange(0.5, 100) / 100)).tolist() == [30, 30, 10, 10, 10, 10]
    assert len(views_of(5, 6, augment=0)) == 2 and len(views_of(5, 6, mirror=False, augment=0)) == 1
    assert not views_of(5, 6, mirror=False).labels[..., 0].any()
    assert not views_of(5, 1).choose(np.array([0, 0.999])).any()
    cropped = views_of(5, 6, augment=0, zoom=2)
    assert len(cropped) == 6 and (cropped.places[:, 0] == [0.5, 0.5, 1]).all()
    assert len(np.unique(cropped.places[:, 1:, 0])) == 25 and 1.5 < cropped.places[..., 2].max() <= 2


def test_fewer_pictures_get_more_views_and_a_cpu_fewer():
    assert [config.default_views((256, 256), count, False) for count in (100, 3400, 10**6)] == [16, 3, 2]
    assert [config.default_views((128, 128), count, True) for count in (100, 1000)] == [5, 1]


@pytest.mark.parametrize("zoom", [None, 2])
def test_each_view_is_its_pixels_augmented_as_its_labels_say(autoencoder, zoom):
    data = open_dataset(str(write_drawings(Path("drawings"), 6)), (12, 8), whole=bool(zoom))
    views, encoder = views_of(6, 4, zoom=zoom), Counting(autoencoder)
    latents = Latents.of(data, views, encoder)
    assert latents.codes.shape == (6, 4, 5, 4, 6)
    for view in range(4):
        pictures, _ = data.read(range(6), views.places_of(np.arange(6), np.full(6, view)))
        labels = torch.from_numpy(views.labels[:, view])
        x = augment.warped(augment.mirrored(to_float(to_tensor(pictures)), labels), labels).clamp(-1, 1)
        np.testing.assert_allclose(latents.codes[:, view], encoder.encode(x), atol=0.01)


def test_only_what_is_missing_is_encoded(autoencoder, data, monkeypatch):
    views, data.excluded = views_of(10, 2), frozenset({1})
    with pytest.raises(KeyboardInterrupt):
        Latents.of(data, views, Counting(autoencoder, most=12))
    resumed = Latents.of(data, views, encoder := Counting(autoencoder))
    assert encoder.count == 2 * 5 and resumed.sources.tolist() == [0, -1, *range(2, 10)]
    data.excluded = frozenset()
    resumed = Latents.of(data.tagged(["a trigger"]), views, encoder)
    assert encoder.count == 2 * 6
    monkeypatch.setenv("ANIGEN_CACHE", "another")
    np.testing.assert_array_equal(resumed.codes, Latents.of(data, views, encoder).codes)


def test_a_kill_loses_only_what_was_encoded_since_the_last_save(autoencoder, data, monkeypatch):
    monkeypatch.setattr(store, "_SAVE_SECONDS", 0)
    encoder, encode = Counting(autoencoder), Counting.encode

    def copying(*given):  # what a kill would leave
        if encoder.count == 8:
            shutil.copytree("cache/latents", "killed/latents")
        return encode(*given)

    monkeypatch.setattr(Counting, "encode", copying)
    whole = Latents.of(data, views_of(10), encoder)
    monkeypatch.setenv("ANIGEN_CACHE", "killed")
    np.testing.assert_array_equal(Latents.of(data, views_of(10), encoder).codes, whole.codes)
    assert encoder.count == 12
    next(Path("killed").rglob("*.f16")).write_bytes(b"cut short")
    np.testing.assert_array_equal(Latents.of(data, views_of(10), encoder).codes, whole.codes)


def test_nothing_stale_is_reused(autoencoder, data):
    def encoded(dataset, views, folder=autoencoder):
        Latents.of(dataset, views, encoder := Counting(folder))
        return encoder.count

    plain = views_of(10)
    assert [encoded(data, plain), encoded(data, plain, shutil.copytree(autoencoder, "moved"))] == [10, 0]
    assert encoded(data, plain, changed_copy(autoencoder, "rounded", lambda _, weight: weight.half())) == 10
    assert encoded(data.at((8, 12)), plain) == encoded(data, views_of(10, zoom=2)) == 10
    assert [encoded(data, views_of(10, 2, mirror)) for mirror in (True, False)] == [20, 20]
    Path("drawings/003.png").write_bytes(flat("red", (32, 32)))
    assert encoded(open_dataset("drawings", (12, 8)), plain) == 10


def test_other_tools_shards_may_change_or_hold_unreadable_pictures(autoencoder):
    files = {f"{i:02d}.bmp": flat("red", kind="BMP") for i in range(40)} | {"05.bmp": b"no picture"}
    before = open_dataset(str(write_tar("shards/0.tar", files)), (4, 4))
    red = Latents.of(before, views_of(40), Counting(autoencoder, 40))
    assert red.sources[4:8].tolist() == [4, 6, 6, 7]
    unhashed = max(set(range(40)) - set(before.subset(16)))
    after = open_dataset(str(write_tar("shards/0.tar", files | {f"{unhashed}.bmp": flat("blue", kind="BMP")})), (4, 4))
    changed = Latents.of(after, views_of(40), Counting(autoencoder, 40)).codes != red.codes
    assert after.contents == before.contents and changed.any((1, 2, 3, 4)).nonzero()[0].tolist() == [unhashed]


def test_ranks_that_start_together_encode_once(autoencoder, data):
    encoders = [Counting(autoencoder, 1) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda encoder: Latents.of(data, views_of(10), encoder), encoders)
    assert sum(each.count for each in encoders) == 10 and (first.sources == second.sources).all()


def test_latents_that_overflow_are_refused(autoencoder, data):
    huge = changed_copy(autoencoder, "huge", lambda name, w: w * 1e6 if name == "encoder.conv_out.bias" else w)
    with pytest.raises(UserError, match="not finite"):
        Latents.of(data, views_of(10), Counting(huge))
