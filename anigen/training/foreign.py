"""Reading other tools' model files, which are pickles, without running the code that a pickle can name or hold."""

import argparse
import collections
import io
import math
import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anigen.errors import UserError

# torch.save writes a zip, or formerly a pickled magic number first.
_TORCH_HEADS = b"PK\x03\x04", pickle.dumps(torch.serialization.MAGIC_NUMBER, 2)


class Inert:
    """Stands in for an object of a class that is not loaded, and holds what it was given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class Array(Inert):
    """A NumPy array. NumPy does not rebuild it itself, since it would take bytes for pointers to objects."""

    def tensor(self) -> Tensor:
        if self.state:
            _, shape, kind, fortran, data = self.state
            array = _numbers(kind, data).reshape(shape, order="F" if fortran else "C")
        else:  # protocol 5, which may also give an order of the axes
            data, kind, shape, order, *axes = self.arguments
            array = _numbers(kind, data).reshape(shape, order="F" if order == "F" else "C")
            array = array.transpose(axes[0]) if order == "K" else array
        return torch.from_numpy(array.astype(np.float32))


def _numbers(kind: Inert, data: bytes) -> Any:
    if not re.fullmatch(r"[biuf]\d", code := kind.arguments[0]):
        raise ValueError(code)
    return np.frombuffer(data, np.dtype(code).newbyteorder(kind.state[1]))


def _tensor(storage: Any, offset: int, shape: tuple[int, ...], stride: tuple[int, ...], *_: Any) -> Tensor:
    return torch.tensor([], dtype=storage.dtype).set_(storage).as_strided(shape, stride, offset)


def _torch_load(file: Any) -> Any:
    with torch.serialization.safe_globals([argparse.Namespace]):
        return torch.load(file, map_location="cpu", weights_only=True)


_STAND_INS: dict[str, Any] = {
    "builtins.set": set,
    "collections.OrderedDict": collections.OrderedDict,
    "dnnlib.tflib.network.Network": Inert,
    "dnnlib.util.EasyDict": collections.OrderedDict,
    "torch_utils.persistence._reconstruct_persistent_obj": Inert,  # the real one executes the source that it is given
    "numpy.dtype": Inert,
    "numpy.ndarray": Inert,
    "numpy.core.multiarray._reconstruct": Array,
    "numpy.core.numeric._frombuffer": Array,
    "numpy.core.multiarray.scalar": lambda kind, data: _numbers(kind, data).item(),
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.storage._load_from_bytes": lambda data: _torch_load(io.BytesIO(data)),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if full not in _STAND_INS:
            raise pickle.UnpicklingError(f"GLOBAL {full} ")  # as torch's own refusal words it
        return _STAND_INS[full]


def read(path: Path) -> Any:
    """Plain containers, tensors and `Inert` objects."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            return _torch_load(file) if file.peek().startswith(_TORCH_HEADS) else _Unpickler(file).load()
        except Exception as error:  # unpickling raises nearly anything on damaged bytes
            if named := re.search(r"GLOBAL ([\w.]+) ", str(error)):
                raise UserError(
                    f"{path} is refused: opening it would call {named[1]}, which no supported model needs. "
                    "It holds a modified network, or is hostile. Nothing in it was run."
                ) from None
            raise UserError(
                f"{path} ({path.stat().st_size:,} bytes) is damaged, or is neither a pickle nor a torch checkpoint. "
                "If it is an archive, unpack it. If it is a download, it may be incomplete or an error page."
            ) from None


def as_weights(value: Any) -> Tensor:
    """A tensor or array of a file, as float32."""
    tensor: Tensor = value.tensor() if isinstance(value, Array) else torch.as_tensor(value)
    if math.prod(tensor.shape) > tensor.untyped_storage().nbytes():
        raise ValueError("a tensor is larger than its data")
    return tensor.detach().float()
