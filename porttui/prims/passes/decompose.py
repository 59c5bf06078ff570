"""Rewrite primitives that MAX lacks or gets wrong into ones that it runs exactly."""

import math
from collections.abc import Sequence

import numpy as np

from ..custom import Parameters, custom, library_kernel
from ..elementwise import APPROXIMATED, FUNCTIONS, apply, cast, where
from ..movement import broadcast, concat, pad, reshape
from ..tensor import Tensor, constant
from .dense import window_geometry
from .rewriting import function_of, rewrite

# MAX adds in one running total, which is 1% out after a million terms. Longer sums go in blocks.
LONGEST_SUM = 1024


def decompose(outputs: Sequence[Tensor]) -> list[Tensor]:
    return rewrite(outputs, _decompose)


def _decompose(t: Tensor, uses: object) -> Tensor | None:
    x = t.inputs[0]
    if t.op == "reshape" and x.op == "reshape":
        return reshape(x.inputs[0], t.shape)
    if t.op == "transpose":
        moved = [axis for axis in t.params["order"] if x.shape[axis] != 1]
        return reshape(x, t.shape) if moved == sorted(moved) else None
    if t.op == "pad":
        return _pad(t)
    if t.op == "reduce":
        return _reduce(t)
    if t.op == "pool":
        geometry = constant([*window_geometry(t, t.params["kernel"]), t.shape[-1]], np.int64)
        return _kernel(t, "pool", [reshape(x, [x.size]), geometry], {"kind": t.params["kind"]}, on_host=[1])
    if t.op == "argsort":
        return _kernel(t, "argsort", [reshape(x, (-1, x.shape[-1]))], t.params, on_host=[0])
    if t.op == "scatter":
        return _kernel(t, "scatter", t.inputs, t.params, on_host=[0, 1, 2]) if t.inputs[1].size else x
    function = function_of(t)
    if function and (
        FUNCTIONS[function].in_max is None or (t.dtype == np.float64 and function in APPROXIMATED)
    ):
        operands = [reshape(broadcast(operand, t.shape), [t.size]) for operand in (x, t.inputs[-1])]
        return _kernel(t, "arithmetic", operands, t.params, on_host=[0, 1] if t.dtype.kind == "f" else [])
    return None


def _kernel(
    t: Tensor, name: str, inputs: Sequence[Tensor], parameters: Parameters, on_host: Sequence[int] = ()
) -> Tensor:
    shape = [t.size] if inputs[0].rank == 1 else inputs[0].shape
    [result] = custom(library_kernel("primitives", name), inputs, [(t.dtype, shape)], parameters, on_host)
    return reshape(result, t.shape)


def _pad(t: Tensor) -> Tensor:
    x, fill = t.inputs
    for axis, amounts in enumerate(t.params["pads"]):
        before, after = (broadcast(fill, (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in amounts)
        x = concat([before, x, after], axis)
    return x


def _reduce(t: Tensor) -> Tensor:
    """One run of neighbouring axes at a time, each as the middle of three."""
    x, axes = t.inputs[0], list(t.params["axes"])
    while axes:
        last = first = axes.pop()
        while axes and axes[-1] == first - 1:
            first = axes.pop()
        before, after = x.shape[:first], x.shape[last + 1 :]
        middle = _reduce_middle(t.params["kind"], reshape(x, (math.prod(before), -1, math.prod(after))))
        x = reshape(middle, (*before, *[1] * (last + 1 - first), *after))
    return x


def _plain(kind: str, x: Tensor) -> Tensor:
    """MAX's own reduction over the middle axis."""
    if x.shape[1] == 1:
        return x
    return Tensor("reduce", [x], x.dtype, (x.shape[0], 1, x.shape[2]), kind=kind, axes=(1,))


def _reduce_middle(kind: str, x: Tensor) -> Tensor:
    outer, length, inner = x.shape
    is_float = x.dtype.kind == "f"
    if kind in ("argmax", "argmin"):
        is_best = apply("equal", x, _reduce_middle(kind[3:], x))
        is_best = is_best | apply("is_nan", x) if is_float else is_best
        return _plain("min", where(is_best, constant(np.arange(length).reshape(1, -1, 1), np.int64), length))
    if kind in ("max", "min") and is_float:  # MAX's drop NaN, and start from a finite number.
        worst = -math.inf if kind == "max" else math.inf
        found = _plain("max", where(apply("is_nan", x), 2, cast(~apply("equal", x, worst), x.dtype)))
        return where(found > 1, math.nan, where(found > 0, _plain(kind, x), worst))
    if kind == "sum" and is_float and length > LONGEST_SUM:
        block = next((n for n in range(LONGEST_SUM, 31, -1) if length % n == 0), LONGEST_SUM)
        if length % block:
            x = _pad(pad(x, [(0, 0), (0, -length % block), (0, 0)]))
        return _reduce_middle(kind, reshape(_plain(kind, reshape(x, (-1, block, inner))), (outer, -1, inner)))
    return _plain(kind, x)
