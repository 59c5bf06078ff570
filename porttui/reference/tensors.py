"""Between numpy and torch, without a copy where possible."""

import warnings
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from porttui import progress
from porttui.errors import MISSING_TOOL, PorttuiError

# Types that numpy has only through ml_dtypes cross as integers of the same width.
_EXTRA = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
_TO_TORCH = {np.dtype(getattr(ml_dtypes, name)): getattr(torch, name) for name in _EXTRA}
_TO_NUMPY = {theirs: ours for ours, theirs in _TO_TORCH.items()}


def to_torch(array: NDArray[Any]) -> torch.Tensor:
    """Shares the array's memory, unless torch cannot address it."""
    array = np.asarray(array)
    if not array.flags.aligned or any(stride < 0 for stride in array.strides):
        array = array.copy()
    if array.dtype in _TO_TORCH:
        return to_torch(array.view(f"i{array.itemsize}")).view(_TO_TORCH[array.dtype])
    if array.dtype.name in ("int2", "int4", "uint2", "uint4"):  # The same values, a byte each.
        array = array.astype(np.int8)
    if array.dtype == np.uint64:  # Of numpy's two names for it, torch knows one.
        array = array.view(np.uint64)
    try:
        if array.flags.writeable:
            return torch.from_numpy(array)
        with warnings.catch_warnings(action="ignore"):  # Nothing here writes to its inputs.
            return torch.from_numpy(array)
    except TypeError:
        hint = "Export the model with float, integer or bool tensors there."
        raise PorttuiError(f"PyTorch has no tensors of type {array.dtype.name}.", hint) from None


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """A contiguous array on the host."""
    tensor = tensor.detach().cpu().contiguous()
    if tensor.dtype in _TO_NUMPY:
        bits = tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int8)
        return np.asarray(bits.numpy().view(_TO_NUMPY[tensor.dtype]))
    return tensor.numpy(force=True)


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def torch_device(setting: str | torch.device) -> torch.device:
    """The device for `cpu`, `gpu` or `gpu:N`. It is the CPU if this PyTorch sees no GPU at all."""
    if isinstance(setting, torch.device) or setting == "cpu":
        return torch.device(setting)
    index, count = int(setting.partition(":")[2] or 0), torch.cuda.device_count()
    if not count:
        progress.notice("PyTorch sees no GPU, so the reference and the fallback run on the CPU.")
        return torch.device("cpu")
    if index >= count:
        message = f"The device is {setting}, but PyTorch sees only {count}."
        raise PorttuiError(message, "GPUs are numbered from 0; see CUDA_VISIBLE_DEVICES too.", MISSING_TOOL)
    return _opened(index)


@cache
def _opened(index: int) -> torch.device:
    """Once, so that a timing may choose other arithmetic afterwards."""
    # So that a model's own `.cuda()` and "cuda" mean this GPU.
    torch.cuda.set_device(index)
    # TF32 rounds float32 to ten bits, which no reference may do.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return torch.device("cuda", index)
