"""Pictures to latents and back, by a frozen `AutoencoderKL` of diffusers."""

import hashlib
import json
import math
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from anigen.data.imaging.tensors import to_float, to_uint8
from anigen.pretrained import hub
from anigen.runtime import devices
from anigen.runtime.errors import UserError
from anigen.runtime.files import user_path

# Pixels in a batch, on an accelerator. Stable Diffusion's networks then take about 1.5 GB in bf16, either way.
_ENCODED_PIXELS, _DECODED_PIXELS, _MOST_PICTURES = 2**20, 2**19, 64
_PROJECTIONS, _SAMPLED = 16, 1024  # a checksum's numbers for each half, and the weights that it reads of each layer
_TOLERANCE = 0.1  # of a checksum. Rounding to 8 bits moves it by up to 0.05, and other weights by about 1.4.
_ON_HUB = re.compile(r"\w[\w.-]*/[\w.-]+")
_loading = threading.Lock()
_shared: dict[object, "Autoencoder"] = {}


class Autoencoder:
    """`name` is on the Hugging Face Hub or a folder, and holds the network itself or a pipeline with it in vae/.

    Latents are the posterior's mean, neither scaled nor shifted. Several threads may use it.
    """

    def __init__(self, name: str, setting: str, device: torch.device) -> None:
        network = load_network(name, setting)
        self.device = device
        self.channels: int = network.config.latent_channels
        self.factor: int = 2 ** (len(network.config.block_out_channels) - 1)  # pixels in a latent cell's side
        self.checksum = [*_projected(network.encoder), *_projected(network.decoder)]
        self.encoder_digest = _encoder_digest(network)  # changes with any bit that changes the latents
        # Some of these networks overflow fp16.
        self._dtype = torch.bfloat16 if devices.best_precision(device) == "bf16" else torch.float32
        if device.type == "cuda":
            _replace_norms(network)
        self._network = nn.Module.to(network, device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def matches(self, checksum: Sequence[float]) -> bool:
        """Whether that is the checksum of these weights, or of a rounded copy of them."""
        if len(checksum) != len(self.checksum):
            return False
        ours, theirs = np.reshape([self.checksum, checksum], (2, 2, _PROJECTIONS))
        return bool((np.linalg.norm(ours - theirs, axis=1) <= _TOLERANCE * np.linalg.norm(theirs, axis=1)).all())

    def batch(self, resolution: tuple[int, int], pixels: int = _ENCODED_PIXELS) -> int:
        """How many pictures it takes at once. A CPU gains nothing from more than one."""
        pixels = pixels * 2 // self._dtype.itemsize
        return 1 if self.device.type == "cpu" else min(max(1, pixels // math.prod(resolution)), _MOST_PICTURES)

    def encode(self, pictures: Tensor) -> Tensor:
        """Pictures (B, 3, H, W), as uint8 or in [-1, 1], to latents (B, channels, H / factor, W / factor)."""

        def encoded(x: Tensor) -> Tensor:
            mean: Tensor = self._network.encode(x).latent_dist.mode()
            return mean.float()

        x = pictures if pictures.is_floating_point() else to_float(pictures)
        return self._in_batches(encoded, x, self.batch((x.shape[3], x.shape[2])))

    def decode(self, latents: Tensor) -> Tensor:
        """Latents to uint8 pictures."""
        batch = self.batch((latents.shape[3] * self.factor, latents.shape[2] * self.factor), _DECODED_PIXELS)
        return self._in_batches(lambda z: to_uint8(self._network.decode(z).sample.float()), latents, batch)

    @torch.no_grad()
    def _in_batches(self, function: Callable[[Tensor], Tensor], x: Tensor, batch: int) -> Tensor:
        """Kernels round differently at different batch sizes, so a short batch is filled up."""
        filled = torch.cat([x, x[-1:].expand(-len(x) % batch, -1, -1, -1)]).to(self._dtype)
        with devices.untuned():
            parts = [function(part.contiguous(memory_format=torch.channels_last)) for part in filled.split(batch)]
        return torch.cat(parts)[: len(x)]


def shared_autoencoder(name: str, setting: str, device: torch.device) -> Autoencoder:
    """One copy for all the models and threads that ask for it. The last two that were asked for stay in memory."""
    folder = user_path(name)
    files = [*folder.glob("*.*"), *folder.glob("vae/*.*")] if folder.is_dir() else []
    stamps = tuple((path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(files))
    key = stamps or name, device
    with _loading:
        _shared[key] = _shared.pop(key) if key in _shared else Autoencoder(name, setting, device)
        if len(_shared) > 2:
            del _shared[next(iter(_shared))]
        return _shared[key]


def load_network(name: str, setting: str) -> Any:
    """In fp32, on the CPU. It reads only safetensors, and runs no code of the repository's."""
    source = str(folder) if (folder := user_path(name)).is_dir() else name
    if not folder.is_dir() and (folder.exists() or not _ON_HUB.fullmatch(name)):
        raise UserError(
            f"The autoencoder {name} is neither a folder here nor a name on the Hub. Give {setting}= a folder that "
            "holds its config.json and weights."
        )
    try:
        with hub.quietly("diffusers"), torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
            subfolder, config = _located(source)
            if (config.get("_class_name"), config.get("in_channels", 3)) != ("AutoencoderKL", 3):
                raise UserError(f"{setting}={name} is not a diffusers AutoencoderKL of RGB pictures. Name one.")
            network, report = _from_any_variant(source, subfolder)
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot load {setting}={name}: {str(error).splitlines()[0]}\n"
            f"It is downloaded on first use. Without a connection, name a folder that holds a copy with {setting}=."
        ) from None
    if missing := report["missing_keys"]:
        raise UserError(f"{setting}={name} lacks {len(missing)} of its weights, such as {missing[0]}. Copy it again.")
    return network.float().eval().requires_grad_(False)


def _located(source: str) -> tuple[str | None, dict[str, Any]]:
    """Its subfolder, if any, and its config."""
    from diffusers import AutoencoderKL

    try:
        return None, AutoencoderKL.load_config(source)
    except OSError as error:
        try:
            return "vae", AutoencoderKL.load_config(source, subfolder="vae")
        except OSError:
            raise error from None


def _from_any_variant(source: str, subfolder: str | None) -> Any:
    """Many copies of a pipeline hold only the files that are marked fp16."""
    from diffusers import AutoencoderKL

    options = {"subfolder": subfolder, "use_safetensors": True, "output_loading_info": True}
    try:
        return AutoencoderKL.from_pretrained(source, **options)
    except OSError as error:
        try:
            return AutoencoderKL.from_pretrained(source, variant="fp16", **options)
        except OSError:
            raise error from None


def _projected(half: nn.Module) -> list[float]:
    """Random projections of a sample of the weights. The distance between two such lists follows that of the weights.

    Sums of magnitudes would not do: all networks of one shape have nearly the same.
    """
    matrices = (weight.flatten() for _, weight in sorted(half.named_parameters()) if weight.ndim > 1)
    weights = torch.cat([each[:: len(each) // _SAMPLED | 1][:_SAMPLED] for each in matrices]).double().numpy()
    directions = np.random.RandomState(0).standard_normal((_PROJECTIONS, len(weights)))  # whose stream never changes
    return [round(float(each), 3) for each in directions @ weights]


def _encoder_digest(network: Any) -> str:
    config = {name: value for name, value in network.config.items() if not name.startswith("_")}
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode())
    for name, weight in sorted(network.state_dict().items()):
        if name.startswith(("encoder.", "quant_conv.")):
            digest.update(weight.contiguous().numpy().data)
    return digest.hexdigest()[:16]


class ChannelsLastNorm(nn.Module):
    """A frozen GroupNorm. On CUDA, torch's copies its input to channels-first, and the next layer copies it back."""

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.groups, self.eps = norm.weight, norm.bias, norm.num_groups, norm.eps

    def forward(self, x: Tensor) -> Tensor:
        space, grouped = list(range(2, x.ndim)), (len(x), self.groups, -1)
        sums = x.sum(space, dtype=torch.float32), torch.linalg.vector_norm(x, dim=space, dtype=torch.float32).square()
        mean, square = torch.stack(sums).view(2, *grouped).mean(3, keepdim=True) / math.prod(x.shape[2:])
        scale = self.weight.view(grouped[1:]) * ((square - mean.square()).clamp(min=0) + self.eps).rsqrt()
        shift = self.bias.view(grouped[1:]) - mean * scale
        shape = *x.shape[:2], *[1] * len(space)
        return torch.addcmul(shift.to(x.dtype).view(shape), x, scale.to(x.dtype).view(shape))


def _replace_norms(network: nn.Module) -> None:
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.GroupNorm):
                setattr(module, name, ChannelsLastNorm(child))
