"""A diffusion model as a folder that `DiffusionPipeline.from_pretrained` loads.

No stock pipeline takes tags or works on patches, so the folder brings its own.
"""

import copy
import importlib.resources
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import diffusers
import torch
from torch import Tensor

from anigen.diffusion import conditioning, diffusers_code
from anigen.diffusion.codec import PixelCodec, Shape
from anigen.diffusion.config import Config
from anigen.diffusion.denoiser import Denoiser
from anigen.diffusion.diffusers_code.conditioner import Conditioner
from anigen.diffusion.process import NoiseProcess, betas
from anigen.diffusion.sampling import SOLVERS
from anigen.pretrained.text import TextEncoder


class Text(NamedTuple):
    """The encoder of a model that takes free text, and the statistics that standardise its embeddings."""

    encoder: TextEncoder
    mean: Tensor
    spread: Tensor


class Latents(NamedTuple):
    """The autoencoder of a model that works in latents, their shape, and the statistics that standardise them."""

    network: diffusers.AutoencoderKL
    shape: Shape
    mean: Tensor
    spread: Tensor


def folder(
    networks: Mapping[str, Denoiser],
    process: NoiseProcess,
    tags: list[str],
    resolution: tuple[int, int],
    text: Text | None,
    config: Config,
    latents: Latents | None = None,
) -> dict[str, bytes]:
    """The folder's files, by name."""
    # safetensors needs contiguous weights. The model's own stay channels-last, since it may be in use.
    parts: dict[str, Any] = {
        name: copy.deepcopy(each.unet).to("cpu", memory_format=torch.contiguous_format)
        for name, each in networks.items()
    }
    defaults = {name: value for name, value in config.sampling.items() if name != "solver"}
    settings: dict[str, Any] = {"tags": tags, "sampling": defaults | {"lowest_log_snr": process.lowest_log_snr}}
    settings |= {"triggers": config.triggers, "guide_knows_triggers": config.guide_follows == "all"}
    settings["kept_tags"] = config.kept_tags
    settings["shape"] = list(latents.shape if latents else PixelCodec().shape(resolution))
    if latents:
        parts["vae"] = latents.network
        settings |= {"latent_mean": latents.mean.flatten().tolist(), "latent_spread": latents.spread.flatten().tolist()}
    parts["conditioner"] = _conditioner(networks, text, settings)
    prediction = "epsilon" if process.prediction == "epsilon" else "v_prediction"
    solver = SOLVERS[config.sampling["solver"]]
    parts["scheduler"] = solver(trained_betas=betas(process.log_snr), prediction_type=prediction)
    with tempfile.TemporaryDirectory() as root:
        for name, part in parts.items():
            part.save_pretrained(Path(root, name))
        if text:
            text.encoder.save(Path(root, "text_encoder"), Path(root, "tokenizer"))
            parts |= {"text_encoder": text.encoder.network, "tokenizer": text.encoder.tokenizer}
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in Path(root).rglob("*.*")}
    index = {"_class_name": ["pipeline", "AnigenPipeline"], "_diffusers_version": diffusers.__version__}
    index |= {name: [None, None] for name in ("text_encoder", "tokenizer", "guide", "base", "vae")}
    for name, part in parts.items():
        library = type(part).__module__.partition(".")[0]
        index[name] = [name if library == "anigen" else library, type(part).__name__]
    code = importlib.resources.files(diffusers_code)
    return files | {
        "pipeline.py": (code / "pipeline.py").read_bytes(),
        "enlarging.py": (code / "enlarging.py").read_bytes(),
        "conditioner/conditioner.py": (code / "conditioner.py").read_bytes(),
        "model_index.json": json.dumps(index, indent=2).encode(),
    }


@torch.no_grad()
def _conditioner(networks: Mapping[str, Denoiser], text: Text | None, settings: Mapping[str, Any]) -> Conditioner:
    first = networks["unet"]
    details = [
        {
            "unet": {name: value for name, value in each.unet.config.items() if not name.startswith("_")},
            "widths": _widths(each.conditioner),
            "patch": each.patch,
            "ratio": each.ratio,
        }
        for each in first.stages
    ]
    conditioner: Conditioner = Conditioner(
        _widths(first.conditioner), patch=first.patch, networks=list(networks), details=details, **settings
    )
    stages: Any
    for name, denoiser in networks.items():
        stages = conditioner.stages[name]
        conditioner.nets[name].load_state_dict(_folded(denoiser.conditioner, text))
        for stage, detail in zip(stages, denoiser.stages, strict=True):
            stage.net.load_state_dict(_folded(detail.conditioner, text))
            stage.unet.load_state_dict(detail.unet.state_dict())
            stage.spread.copy_(detail.log_spread.exp())
    if text:
        conditioner.mean.copy_(text.mean)
    return conditioner


def _widths(conditioner: conditioning.Conditioner) -> list[int]:
    hidden, inputs = conditioner.first.shape
    return [inputs - conditioner.labels, hidden, len(conditioner.net.get_parameter("2.bias"))]


def _folded(conditioner: conditioning.Conditioner, text: Text | None) -> dict[str, Tensor]:
    """Labels are zeros when sampling, so their columns are dropped. A text's scale is folded into the first layer."""
    weight = conditioner.first[:, conditioner.labels :]
    scale = conditioning.TEXT_LENGTH / text.spread if text else 1
    return conditioner.net.state_dict() | {"0.weight": weight * scale}


def is_our_folder(path: Path) -> bool:
    """Whether it holds the files that `folder` makes."""
    return (index := path / "model_index.json").is_file() and b'"AnigenPipeline"' in index.read_bytes()
