"""Choosing the best that this machine has."""

import ctypes
import importlib.util
import logging
import os
import platform
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from anigen.runtime.errors import UserError

log = logging.getLogger(__name__)

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_OUTSIDE_ALLOCATOR = 256 * 2**20  # bytes left for CUDA's own libraries and kernels
# M_MMAP_MAX and M_TRIM_THRESHOLD of glibc's malloc.h, each with its value while training and glibc's usual one.
_MALLOC = (-4, 0, 65536), (-1, 2**31 - 1, 2**26)
_OLDEST_FOR_TRITON, _OLDEST_FOR_CUDA_12 = (7, 0), (5, 0)  # compute capabilities
_BUILDS = "https://pytorch.org/get-started/locally/"


def pick_device(name: str = "auto") -> torch.device:
    cards = [f"cuda:{i}" for i in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    usable = [*(["cuda", *cards] if cards else []), *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    if name != "cpu" and torch.version.cuda is None and shutil.which("nvidia-smi"):
        log.warning(
            "This machine has an NVIDIA card, but torch was built without CUDA and cannot use it. Run "
            f"`pip uninstall torch`, then install the CUDA build: {_BUILDS}"
        )
    if name not in ("auto", *usable):
        raise UserError(f"torch cannot use the device {name} here. Choose from: auto, {', '.join(usable)}.")
    device = torch.device(usable[0] if name == "auto" else name)
    if device.type == "cuda" and (advice := _missing_kernels(device.index or 0)):
        if name != "auto":
            raise UserError(advice)
        log.warning(f"{advice} Until then, anigen uses the CPU.")
        return torch.device("cpu")
    return device


def _missing_kernels(card: int) -> str | None:
    """What to do, if this build of torch cannot run on that card."""
    if _has_kernels(card):
        return None
    major, minor = capability = _capability(card)
    if capability < _OLDEST_FOR_CUDA_12:
        remedy = "No build of torch that anigen runs on supports it."
    elif capability < min(version for _, version in _targets()):
        remedy = (
            "Install the build for CUDA 12.6: `pip uninstall torch torchvision`, then "
            "`pip install torch torchvision --index-url https://download.pytorch.org/whl/cu126`."
        )
    else:
        remedy = f"Install the build for the newest CUDA ({_BUILDS})."
    if others := [str(i) for i in range(torch.cuda.device_count()) if _has_kernels(i)]:
        remedy += f" To use another card, set CUDA_VISIBLE_DEVICES={','.join(others)}."
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(card)} "
        f"(compute capability {major}.{minor}). {remedy}"
    )


def _has_kernels(card: int) -> bool:
    """Machine code also runs on later cards of its major version, and PTX on all later ones. ROCm lists neither."""
    if not (targets := _targets()):
        return True
    own = _capability(card)
    return any(version <= own and (kind == "compute" or version[0] == own[0]) for kind, version in targets)


def _targets() -> list[tuple[str, tuple[int, int]]]:
    """What torch was compiled for: "sm" for machine code or "compute" for PTX, and the compute capability."""
    found = (re.match(r"(sm|compute)_(\d+)(\d)", name) for name in torch.cuda.get_arch_list())
    return [(match[1], (int(match[2]), int(match[3]))) for match in found if match]


def _capability(card: int | torch.device) -> tuple[int, int]:
    with warnings.catch_warnings(action="ignore"):  # torch's own, about the same cards
        return torch.cuda.get_device_capability(card)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.get_num_threads()} threads)" if device.type == "cpu" else device.type.upper()


def best_precision(device: torch.device) -> str:
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    # Its cache of cast weights would go stale inside a CUDA graph.
    dtype = None if precision == "fp32" else PRECISIONS[precision]
    return torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=False)


def can_compile(device: torch.device) -> bool:
    """Triton needs a recent card and a C compiler. Its port to Windows brings its own."""
    if device.type != "cuda" or not importlib.util.find_spec("triton") or _capability(device) < _OLDEST_FOR_TRITON:
        return False
    return platform.system() == "Windows" or bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))


@contextmanager
def fast_paths(device: torch.device, memory_gb: float | None = None) -> Iterator[None]:
    """Turn them on meanwhile, and cap a card's allocation: past it, Windows pages to system memory and crawls."""
    with ExitStack() as undo:
        if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
            # Keep freed memory. Otherwise each large activation is mapped anew, and page faults take a fifth of a step.
            mallopt = ctypes.CDLL(None).mallopt
            for option, wanted, afterwards in _MALLOC:
                mallopt(option, wanted)
                undo.callback(mallopt, option, afterwards)
        if device.type == "cuda":
            undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            undo.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            undo.callback(
                torch.cuda.set_per_process_memory_fraction, torch.cuda.get_per_process_memory_fraction(device), device
            )
            torch.backends.cudnn.benchmark = True
            torch.backends.cuda.enable_cudnn_sdp(False)  # flash instead: cuDNN's has known faults on Hopper
            torch.set_float32_matmul_precision("high")
            free, total = torch.cuda.mem_get_info(device)
            room = free + torch.cuda.memory_reserved(device) - _OUTSIDE_ALLOCATOR
            cap = min(room, memory_gb * 1e9) if memory_gb else room
            torch.cuda.set_per_process_memory_fraction(max(0, cap) / total, device)
        yield


@contextmanager
def untuned() -> Iterator[None]:
    """Keep cuDNN from trying its kernels on each new shape, which takes seconds and gigabytes that few passes repay."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


@contextmanager
def device_errors(out_of_memory: str) -> Iterator[None]:
    """Turn the device's failures into advice."""
    try:
        yield
    except torch.AcceleratorError as error:
        fault = str(error).partition("\n")[0]
        advice = out_of_memory if "out of memory" in fault else "What was saved is intact: repeat the command."
        if "no kernel image" in fault:  # on a further card, which `pick_device` did not look at, or in a library
            reasons = filter(None, map(_missing_kernels, range(torch.cuda.device_count())))
            advice = next(reasons, f"Install a build of torch that suits this card ({_BUILDS}).")
        raise UserError(f"The device failed ({fault}). {advice}") from None
    except (RuntimeError, MemoryError) as error:
        # Only CUDA's allocator has an exception of its own.
        phrases = ("out of memory", "can't allocate memory", "not enough memory")
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(p in str(error) for p in phrases):
            raise UserError(f"Out of memory. {out_of_memory}") from None
        raise
