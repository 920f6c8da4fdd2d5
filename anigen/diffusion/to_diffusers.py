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

from anigen.diffusion import diffusers_code
from anigen.diffusion.codec import PixelCodec, Shape
from anigen.diffusion.conditioning import TEXT_LENGTH
from anigen.diffusion.config import FIRST_SAMPLING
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
    denoiser: Denoiser,
    process: NoiseProcess,
    tags: list[str],
    resolution: tuple[int, int],
    text: Text | None,
    guide: Denoiser | None = None,
    sampling: Mapping[str, Any] = FIRST_SAMPLING,
    latents: Latents | None = None,
) -> dict[str, bytes]:
    """The folder's files, by name. `sampling` holds the model's defaults."""
    networks = {"unet": denoiser} | ({"guide": guide} if guide else {})
    # safetensors needs contiguous weights. The model's own stay channels-last, since it may be in use.
    parts: dict[str, Any] = {
        name: copy.deepcopy(each.unet).to("cpu", memory_format=torch.contiguous_format)
        for name, each in networks.items()
    }
    defaults = {name: value for name, value in sampling.items() if name != "solver"}
    settings: dict[str, Any] = {"tags": tags, "sampling": defaults | {"lowest_log_snr": process.lowest_log_snr}}
    settings["shape"] = list(latents.shape if latents else PixelCodec().shape(resolution))
    if latents:
        parts["vae"] = latents.network
        settings |= {"latent_mean": latents.mean.flatten().tolist(), "latent_spread": latents.spread.flatten().tolist()}
    parts["conditioner"] = _conditioner(list(networks.values()), text, settings)
    prediction = "epsilon" if process.prediction == "epsilon" else "v_prediction"
    parts["scheduler"] = SOLVERS[sampling["solver"]](trained_betas=betas(process.log_snr), prediction_type=prediction)
    with tempfile.TemporaryDirectory() as root:
        for name, part in parts.items():
            part.save_pretrained(Path(root, name))
        if text:
            text.encoder.save(Path(root, "text_encoder"), Path(root, "tokenizer"))
            parts |= {"text_encoder": text.encoder.network, "tokenizer": text.encoder.tokenizer}
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in Path(root).rglob("*.*")}
    index = {"_class_name": ["pipeline", "AnigenPipeline"], "_diffusers_version": diffusers.__version__}
    index |= {name: [None, None] for name in ("text_encoder", "tokenizer", "guide", "vae")}
    for name, part in parts.items():
        library = type(part).__module__.partition(".")[0]
        index[name] = [name if library == "anigen" else library, type(part).__name__]
    code = importlib.resources.files(diffusers_code)
    return files | {
        "pipeline.py": (code / "pipeline.py").read_bytes(),
        "conditioner/conditioner.py": (code / "conditioner.py").read_bytes(),
        "model_index.json": json.dumps(index, indent=2).encode(),
    }


@torch.no_grad()
def _conditioner(denoisers: list[Denoiser], text: Text | None, settings: Mapping[str, Any]) -> Conditioner:
    """Labels are zeros when sampling, so their columns are dropped. A text's scale is folded into the first layer."""
    states = [each.conditioner.net.state_dict() for each in denoisers]
    for state in states:
        weight = state["0.weight"][:, denoisers[0].conditioner.labels :]
        state["0.weight"] = weight * (TEXT_LENGTH / text.spread) if text else weight
    widths = [weight.shape[1], len(weight), len(states[0]["2.bias"])]
    conditioner: Conditioner = Conditioner(widths, patch=denoisers[0].patch, guided=len(states) > 1, **settings)
    for net, state in zip(conditioner.nets, states, strict=True):
        net.load_state_dict(state)
    if text:
        conditioner.mean.copy_(text.mean)
    return conditioner


def is_our_folder(path: Path) -> bool:
    """Whether it holds the files that `folder` makes."""
    return (index := path / "model_index.json").is_file() and b'"AnigenPipeline"' in index.read_bytes()
