"""Small helpers that several families share."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .. import prims as px
from ..prims import Tensor
from ..prims.tensor import dtype_named

# Integers that older opsets give as an attribute, and newer ones as an input.
Ints = Tensor | Sequence[int]

_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}


def dtype_from(code: int) -> np.dtype[Any]:
    """The dtype for a number of ONNX's `TensorProto.DataType`."""
    if code not in _DTYPES:
        raise px.Declined(
            f"MAX does not compute with ONNX data type {code} (a string, complex or sub-byte type)"
        )
    return dtype_named(_DTYPES[code])


def ints(value: Ints | None) -> list[int]:
    """Values that decide a shape. None gives none."""
    if isinstance(value, Tensor):
        return [int(item) for item in px.read(value).reshape(-1)] if value.size else []
    return [int(item) for item in value or ()]


def integer(value: Tensor | int) -> int:
    return int(px.read(value).item()) if isinstance(value, Tensor) else value


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise px.Declined(f"{name}={value!r} is not one of {', '.join(map(str, choices))}")


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """`vector` laid along `axis`, so that it broadcasts with a tensor of `rank`."""
    return px.reshape(vector, [vector.size if i == axis else 1 for i in range(rank)])


def positions(size: int, axis: int = 0, rank: int = 1, step: int = 1) -> Tensor:
    """0, step, 2 * step... along `axis`."""
    return along(px.stored(lambda: np.arange(size, dtype=np.int64) * step, np.int64, [size]), axis, rank)


def with_axis(x: Tensor, axis: int) -> Tensor:
    """`x` with a new axis of size 1 at `axis` of the result."""
    axis = axis + x.rank + 1 if axis < 0 else axis
    return px.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return px.concat([with_axis(part, axis) for part in parts], axis)


def pad_axis(x: Tensor, axis: int, before: int, after: int, value: float = 0) -> Tensor:
    return px.pad(x, [(before, after) if i == x.axis(axis) else (0, 0) for i in range(x.rank)], value)


def equal(a: Tensor, b: Tensor | float) -> Tensor:
    return px.apply("equal", a, b)
