"""Hand tensors to MAX and back without copying."""

from functools import cache
from typing import Any

import numpy as np
from max.driver import CPU, Accelerator, Buffer, Device
from max.dtype import DType

from ..drivers import failed_copy
from .tensor import Array, Type, dtype_named


@cache
def device_named(name: str) -> Device:
    """ "cpu", "gpu" or "gpu:N"."""
    return CPU() if name == "cpu" else Accelerator(int(name.partition(":")[2] or 0))


def max_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(DType, dtype.name)


def type_of(buffer: Buffer) -> Type:
    return Type(dtype_named(buffer.dtype.name), tuple(buffer.shape))


def to_buffer(value: Any, device: str = "cpu") -> Buffer:
    """From an array, a torch tensor or anything else with DLPack. Copies only to pack or to change device."""
    if isinstance(value, np.ndarray | np.generic):
        # DLPack refuses read-only arrays, and numpy cannot pass bfloat16 through it.
        array = np.require(np.asarray(value), requirements=["C", "A", "W"])
        if array.size == 0:
            return Buffer(max_dtype(array.dtype), array.shape, device_named(device))
        # MAX's own conversion of bool fails on a scalar.
        bits = array.view(f"u{array.itemsize}") if array.dtype.name in ("bfloat16", "bool") else array
        value = Buffer.from_dlpack(bits)
        value = value if bits is array else value.view(max_dtype(array.dtype), array.shape)
    elif hasattr(value, "detach"):
        value = value.detach().contiguous()
    buffer = value if isinstance(value, Buffer) else Buffer.from_dlpack(value)
    return buffer if buffer.device == device_named(device) else _moved(buffer, device)


def _moved(buffer: Buffer, device: str) -> Buffer:
    try:
        moved = buffer.to(device_named(device))
        # The copy is only queued, and an array's memory may be freed as soon as this returns.
        (buffer if device == "cpu" else moved).device.synchronize()
    except (ValueError, RuntimeError) as error:
        raise failed_copy(f"{buffer.dtype.name}{list(buffer.shape)} to the {device}", error) from None
    return moved


def to_array(buffer: Buffer) -> Array:
    dtype, shape = type_of(buffer)
    if 0 in shape:
        return np.empty(shape, dtype)
    buffer = buffer if buffer.device.is_host else _moved(buffer, "cpu")
    if dtype.name == "bfloat16":
        return np.from_dlpack(buffer.view(DType.uint16, shape)).view(dtype)
    return np.from_dlpack(buffer)
