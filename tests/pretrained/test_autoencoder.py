"""Finding an autoencoder, recognising it, and running it."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from anigen import UserError
from anigen.pretrained.autoencoder import Autoencoder, ChannelsLastNorm, shared_autoencoder
from tests.support.autoencoders import WEIGHTS, changed_copy, write_autoencoder
from tests.support.helpers import write_files

CPU = torch.device("cpu")


def opened(folder):
    return Autoencoder(str(folder), "autoencoder", CPU)


def in_eight_bits(_, weight):
    step = weight.abs().max().clamp(min=1e-9) / 127
    return (weight / step).round() * step


def test_a_checksum_accepts_rounded_copies_and_no_other_weights(autoencoder):
    ours = opened(autoencoder)
    for name, rounded in {"fp16": lambda _, weight: weight.half(), "int8": in_eight_bits}.items():
        copy = opened(changed_copy(autoencoder, name, rounded))
        assert copy.matches(ours.checksum) and copy.encoder_digest != ours.encoder_digest
    # Shuffling a layer keeps every sum of its magnitudes.
    shuffled = changed_copy(autoencoder, "decoder", lambda name, w: w.flip(0) if name.startswith("decoder") else w)
    assert not opened(shuffled).matches(ours.checksum) and opened(shuffled).encoder_digest == ours.encoder_digest
    assert not opened(write_autoencoder("other", seed=1)).matches(ours.checksum)


def test_a_pipelines_folder_serves_even_with_only_its_fp16_file(autoencoder):
    vae = Path(shutil.copytree(autoencoder, "pipeline/vae"))
    (vae / WEIGHTS).rename(vae / WEIGHTS.replace(".", ".fp16."))
    found = opened("pipeline")
    assert (found.channels, found.factor, found.checksum) == (5, 2, opened(autoencoder).checksum)


def test_what_is_no_whole_autoencoder_is_refused(autoencoder):
    write_files("unet", {"config.json": json.dumps({"_class_name": "UNet2DModel"})})
    weights = safetensors.torch.load_file(autoencoder / WEIGHTS)
    del weights["decoder.conv_in.weight"]
    safetensors.torch.save_file(weights, Path(shutil.copytree(autoencoder, "part"), WEIGHTS))
    Path(shutil.copytree(autoencoder, "cut"), WEIGHTS).write_bytes((autoencoder / WEIGHTS).read_bytes()[:999])
    Path("empty").mkdir()
    faults = {"unet": "not a diffusers AutoencoderKL", "part": "lacks 1 of its weights", "absent": "neither a folder"}
    for name, fault in (faults | {"empty": "Cannot load", "cut": "Cannot load", f"part/{WEIGHTS}": "neither"}).items():
        with pytest.raises(UserError, match=fault):
            opened(name)


def test_a_folder_is_loaded_again_once_its_weights_change():
    first = shared_autoencoder(str(write_autoencoder("vae")), "autoencoder", CPU)
    assert shared_autoencoder("./vae", "autoencoder", CPU) is first
    assert shared_autoencoder(str(write_autoencoder("vae", seed=1)), "autoencoder", CPU).checksum != first.checksum


def test_batches_are_bounded_by_pixels_and_filled_up(autoencoder, monkeypatch):
    ours = opened(autoencoder)
    pictures = torch.randint(256, (5, 3, 1, 1), dtype=torch.uint8).expand(-1, -1, 4, 6)
    monkeypatch.setattr(ours, "device", torch.device("cuda"))
    assert [ours.batch((side, side)) for side in (256, 512, 1024)] == [8, 2, 1]  # in fp32
    monkeypatch.setattr(ours, "batch", lambda *_: 3)
    sizes = []
    ours._network.decoder.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    assert torch.equal(ours.decode(ours.encode(pictures)), pictures) and sizes == [3, 3]


@pytest.mark.parametrize("shape", [(2, 12, 5, 7), (2, 12, 35)])
def test_the_norm_for_cuda_is_torchs(shape):
    norm, x = torch.nn.GroupNorm(3, 12).requires_grad_(False), (torch.randn(shape) * 2 + 5).movedim(1, -1)
    norm.weight.normal_(), norm.bias.normal_()
    x = x.contiguous().movedim(-1, 1)
    ours = ChannelsLastNorm(norm)(x)
    torch.testing.assert_close(ours, norm(x), atol=1e-4, rtol=0)
    assert ours.stride() == x.stride()
