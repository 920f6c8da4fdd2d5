"""What lets a benchmark for a GPU run in a second on a CPU: generated inputs, and the smallest networks."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.torch
import torch
from PIL import Image

from anigen.data.synthetic import draw_portrait
from anigen.training.settings import DEFAULT_RECIPE

_PICTURES, _SIDE = 40, 16
_BATCH, _MOST_KIMG = 4, 0.012
_VGG16 = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)  # its convolutions' numbers
_NETWORKS: dict[str, dict[str, Any]] = {
    "diffusion": {"widths": [16, 32], "attention": [False, True], "layers": 1},
    "latent": {"widths": [16, 32], "attention": [False, True], "layers": 1, "patch": 1, "views": 3},
    "stylegan": {"widths": [16, 16, 8], "z_dim": 16, "w_dim": 16},
    "vqgan": {"widths": [8, 8], "critic_width": 8},
    "video": {"width": 16, "layers": 1, "heads": 2},
}


def shrunk(values: Mapping[str, Any]) -> dict[str, Any]:
    """The train command's values, for a few eager steps of a tiny network."""
    family = (model := values.get("model", {})).get("family", DEFAULT_RECIPE)
    return {
        **values,
        "size": "tiny",
        "resolution": None if family == "video" else _SIDE,  # that of its tokeniser
        "batch": _BATCH,
        "kimg": min(values.get("kimg") or _MOST_KIMG, _MOST_KIMG),
        "minutes": None,
        "model": model | _NETWORKS[family],
        "trainer": values.get("trainer", {}) | {"accelerator": "cpu", "compile": False},
    }


def write_inputs(folder: Path) -> None:
    """In place of ANIGEN_DATA's files, and of DINOv2, VGG16 and the autoencoder."""
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        if not (complete := folder / "complete").exists():
            _write_data(folder)
            _write_weights(folder)
            complete.touch()


def _write_data(folder: Path) -> None:
    drawings = {f"{seed}.jpg": draw_portrait(seed, 64) for seed in range(_PICTURES)}
    faces = {name: _jpeg(drawing.image) for name, drawing in drawings.items()}
    tags = "file,tags\n" + "".join(f'{name},"blue hair, red eyes"\n' for name in drawings)
    large = {name: _jpeg(drawing.image.resize((256, 256))) for name, drawing in drawings.items()}
    _write_tar(folder / "faces" / "anime_faces_64.tar", faces | {"tags.csv": tags.encode()})
    _write_tar(folder / "portraits" / "anime_portraits_256.tar", large)
    _write_tar(folder / "illustrations" / "pepper_and_carrot.tar", large)
    digits = np.stack([np.asarray(drawing.image.convert("L").resize((28, 28))) for drawing in drawings.values()])
    (folder / "video").mkdir(exist_ok=True)
    np.savez(folder / "video" / "mnist_digits.npz", images=digits)


def _write_weights(folder: Path) -> None:
    from diffusers import AutoencoderKL
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=56, image_size=224)
    Dinov2Model(config).save_pretrained(folder / "dinov2")
    vgg: dict[str, torch.Tensor] = {}
    for number in _VGG16:
        layer = torch.nn.Conv2d(8 if number else 3, 8, 3)
        vgg |= {f"features.{number}.{name}": 2.5 * weight for name, weight in layer.state_dict().items()}
    safetensors.torch.save_file(vgg, folder / "vgg.safetensors")
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    AutoencoderKL(block_out_channels=[8, 8], norm_num_groups=2, **blocks).save_pretrained(folder / "vae")


def _jpeg(picture: Image.Image) -> bytes:
    picture.save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def _write_tar(path: Path, files: Mapping[str, bytes]) -> None:
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
