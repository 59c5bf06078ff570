"""Primitives that work along an axis."""

import math
from collections.abc import Iterable

import numpy as np

from .elementwise import apply, cast, narrowed, widened
from .movement import full, move_axis, reshape
from .tensor import Declined, Tensor, is_float


def _numeric(x: Tensor) -> Tensor:
    return cast(x, np.int64) if x.dtype.kind == "b" else widened(x)


def _of_nothing(kind: str, x: Tensor) -> float:
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if kind in ("argmax", "argmin"):
        raise Declined(f"{kind} of an empty axis is not defined")
    if is_float(x.dtype):
        return -math.inf if kind == "max" else math.inf
    if x.dtype.kind == "b":
        return kind == "min"
    return int(np.iinfo(x.dtype).min if kind == "max" else np.iinfo(x.dtype).max)


def reduce(kind: str, x: Tensor, axes: Iterable[int], keepdims: bool = True) -> Tensor:
    """`kind` is sum, prod, max or min; or argmax or argmin, over one axis, where the first of equals wins.

    As in PyTorch, NaN beats every number.
    """
    axes = tuple(sorted({x.axis(axis) for axis in axes}))
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if any(x.shape[axis] == 0 for axis in axes):
        result = full(kept, _of_nothing(kind, x), x.dtype)
    elif kind in ("argmax", "argmin"):
        result = Tensor("reduce", [_numeric(x)], np.int64, kept, kind=kind, axes=axes)
    elif axes:
        wide = _numeric(x)
        result = cast(Tensor("reduce", [wide], wide.dtype, kept, kind=kind, axes=axes), x.dtype)
    else:
        result = x
    return result if keepdims else reshape(result, [n for axis, n in enumerate(kept) if axis not in axes])


def mean(x: Tensor, axes: Iterable[int], keepdims: bool = True) -> Tensor:
    axes = {x.axis(axis) for axis in axes}
    return narrowed(reduce("sum", widened(x), axes, keepdims) / math.prod(x.shape[a] for a in axes), x)


def _along_last(op: str, x: Tensor, axis: int) -> Tensor:
    rows = move_axis(_numeric(x), axis, -1)
    return move_axis(Tensor(op, [rows], rows.dtype, rows.shape), -1, axis)


def cumsum(x: Tensor, axis: int) -> Tensor:
    return narrowed(_along_last("cumsum", x, axis), x)


def softmax(x: Tensor, axis: int) -> Tensor:
    if x.dtype == np.float64:  # MAX's is accurate to float32 only.
        powers = apply("exp", x - reduce("max", x, [axis]))
        return powers / reduce("sum", powers, [axis])
    return narrowed(_along_last("softmax", x, axis), x)


def argsort(x: Tensor, axis: int, descending: bool = False) -> Tensor:
    """Stable in both directions: of equal elements the first comes first. NaN is the largest."""
    rows = move_axis(_numeric(x), axis, -1)
    return move_axis(Tensor("argsort", [rows], np.int64, rows.shape, descending=bool(descending)), -1, axis)


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Over the last axis; `scale` and `bias` are vectors of its size."""
    wide = widened(x)
    if scale.shape != x.shape[-1:] or bias.shape != x.shape[-1:]:
        raise Declined(f"{scale} and {bias} do not fit the last axis of {x}")
    operands = [wide, cast(scale, wide.dtype), cast(bias, wide.dtype)]
    return narrowed(Tensor("layer_norm", operands, wide.dtype, x.shape, epsilon=float(epsilon)), x)
