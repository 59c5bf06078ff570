"""Ops that make a tensor from sizes and attributes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import prims as px
from ..prims import Tensor
from .common import Ints, dtype_from, equal, integer, ints, positions
from .registry import lowering


@lowering("Constant")
def constant(
    *,
    value: NDArray[Any] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    choices = [
        (value, None),
        (value_float, "f4"),
        (value_floats, "f4"),
        (value_int, "i8"),
        (value_ints, "i8"),
    ]
    return next(px.constant(given, dtype) for given, dtype in choices if given is not None)


@lowering("ConstantOfShape", 9)
def constant_of_shape(shape: Ints, *, value: NDArray[Any] | None = None) -> Tensor:
    return px.broadcast(px.constant(np.float32(0) if value is None else value.reshape(())), ints(shape))


@lowering("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return px.constant(x.shape[start:end], np.int64)


@lowering("Size")
def size_of(x: Tensor) -> Tensor:
    return px.constant(x.size, np.int64)


@lowering("Range", 11, widen=True)
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = (px.read(x).item() for x in (start, limit, delta))
    count = math.ceil((last - first) / step) if px.is_float(start.dtype) else len(range(first, last, step))
    return px.cast(positions(max(count, 0)), start.dtype) * px.reshape(delta, ()) + px.reshape(start, ())


@lowering("EyeLike", 9)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    diagonal = equal(positions(rows, 0, 2) + k, positions(columns, 1, 2))
    return px.cast(diagonal, x.dtype if dtype is None else dtype_from(dtype))


@lowering("OneHot", 9)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    size, axis = integer(depth), range(indices.rank + 1)[axis]
    chosen = px.reshape(px.cast(indices, np.int64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    chosen = px.where(chosen < 0, chosen + size, chosen)
    return px.where(equal(chosen, positions(size, axis, chosen.rank)), values[1], values[0])


@lowering("AffineGrid", 20, widen=True)
def affine_grid(theta: Tensor, size: Ints, *, align_corners: int = 0) -> Tensor:
    batch, _, *sizes = ints(size)
    ticks = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in sizes]
    places = [*reversed(np.meshgrid(*ticks, indexing="ij")), np.ones(sizes)]
    points = px.constant(np.stack(places, -1).reshape(-1, len(places)), theta.dtype)
    return px.reshape(points @ px.move_axis(theta, 1, 2), (batch, *sizes, len(sizes)))
