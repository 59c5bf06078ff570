"""Which rows of a tile's result are those of the whole picture's, read off the graph.

Each row of an input gets a hash of its place in the picture, and each primitive hashes the rows and the
constants that it reads. Two results with equal hashes are then the same computation on the same pixels. That
covers the receptive field, strides, borders and anything that depends on a pixel's place or the picture's
size. An array of hashes has length 1 along each axis on which it does not vary.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from ..lifetimes import freed_after
from ..prims.in_numpy import evaluate
from ..prims.passes.rewriting import run_time_order
from ..prims.tensor import Array, Shape, Tensor

_ODD = np.uint64(0x9E3779B97F4A7C15)
_POINTWISE = ("elementwise", "cast", "quantize", "dequantize", "add_codes")
_ALONG_LAST = ("softmax", "layer_norm", "cumsum", "argsort")
_SMALL = 4096


def mixed(x: Array) -> Array:
    x = (x ^ (x >> np.uint64(29))) * _ODD + _ODD
    return np.asarray(x ^ (x >> np.uint64(32)))


def summed(x: Array, axes: Iterable[int]) -> Array:
    return np.asarray(mixed(x).sum(tuple(axes), keepdims=True))


def _joined(parts: Iterable[Array]) -> Array:
    return reduce(lambda a, b: mixed(a) + b, parts)


def _blank(rank: int) -> Array:
    return np.zeros((1,) * rank, np.uint64)


def _constant(t: Tensor, kept: Sequence[bool]) -> Array:
    """Its values, summed over the axes that are not kept. Large weights say nothing about a place."""
    if t.size > _SMALL and not any(keep and size > 1 for keep, size in zip(kept, t.shape, strict=True)):
        return _blank(t.rank)
    [values] = evaluate([t])
    values = values[tuple(slice(None) if stride else slice(1) for stride in values.strides)]
    bits = np.asarray(values, np.float64).view(np.uint64)
    return summed(bits, (axis for axis, keep in enumerate(kept) if not keep))


def _operands(t: Tensor, given: Sequence[Array | None], also: int | None = None) -> list[Array]:
    """With its constants hashed along the axes on which the other operands vary."""
    live = [x for x in given if x is not None and x.ndim == t.rank]
    varies = [any(x.shape[axis] > 1 for x in live) for axis in range(t.rank)]
    kept = [(varies[axis] or not any(varies)) and axis != also for axis in range(t.rank)]
    return [
        (_constant(x, kept) if x.rank == t.rank else _blank(t.rank)) if own is None else own
        for x, own in zip(t.inputs, given, strict=True)
    ]


def _reshaped(x: Array, old: Shape, new: Shape) -> Array:
    """Spreads only the groups of axes in which it varies."""
    spread: list[int] = []
    shape: list[int] = []
    while len(spread) < len(old) or len(shape) < len(new):
        i, j = (start_i := len(spread)) + 1, (start_j := len(shape)) + 1
        while (a := math.prod(old[:i])) != (b := math.prod(new[:j])):
            i, j = i + (a < b), j + (b < a)
        varies = math.prod(x.shape[start_i:i]) > 1
        spread += [size if varies else 1 for size in old[start_i:i]]
        shape += [size if varies else 1 for size in new[start_j:j]]
    # Channels that become rows, as in a pixel shuffle, must be told apart from here on.
    added = [size if own == 1 else 1 for size, own in zip(spread, x.shape, strict=True)]
    places = np.arange(math.prod(added), dtype=np.uint64).reshape(added)
    x = (mixed(x + mixed(places)) if places.size > 1 else x).reshape(shape)
    for axis in range(x.ndim):
        if x.shape[axis] > 1 and (x == (first := x.take([0], axis))).all():
            x = first
    return x


def _windowed(t: Tensor, x: Array, kernel: Sequence[int]) -> Array:
    windows = zip(kernel, t.params["strides"], t.params["dilations"], t.params["pads"], strict=True)
    for axis, (taps, stride, dilation, pads) in enumerate(windows, 1):
        if x.shape[axis] > 1:
            padded = np.pad(x, [pads if other == axis else (0, 0) for other in range(x.ndim)])
            starts = np.arange(t.shape[axis]) * stride
            x = _joined(padded.take(starts + tap * dilation, axis) for tap in range(taps))
    return x


def _concatenated(t: Tensor, given: Sequence[Array | None]) -> Array:
    axis = t.params["axis"]
    if not any(x is not None and x.shape[axis] > 1 for x in given):
        return _joined(_operands(t, given, also=axis))
    parts = _operands(t, given)
    shape = np.max([x.shape for x in parts], axis=0)
    sizes = ((*shape[:axis], x.shape[axis], *shape[axis + 1 :]) for x in t.inputs)
    return np.concatenate([np.broadcast_to(x, size) for x, size in zip(parts, sizes, strict=True)], axis)


def _product(t: Tensor, given: Sequence[Array | None]) -> Array:
    live = [summed(x, [axis]) for x, axis in zip(given, (-1, -2), strict=True) if x is not None]
    kept = [size > 1 for size in live[0].shape[:-2]] + [False, False]
    batches = [x for x in t.inputs if x.is_constant and x.rank == t.rank and any(kept)]
    return _joined([*live, *(_constant(x, kept) for x in batches)])


def _hashed(t: Tensor, given: Sequence[Array | None]) -> Array:
    x, is_alone = given[0], all(other is None for other in given[1:])
    if t.op in _POINTWISE and all(own is None or own.ndim == t.rank for own in given):
        return _joined(_operands(t, given))
    if t.op == "concat":
        return _concatenated(t, given)
    if t.op == "matmul":
        return _product(t, given)
    if t.op == "gather" and (indices := given[1]) is not None:
        axis = t.params["axis"]
        picked = indices.reshape([-1 if other == axis else 1 for other in range(t.rank)])
        return picked if x is None else summed(x, [axis]) + picked
    if x is not None and is_alone and t.size:
        varies = [size > 1 for size in x.shape]
        match t.op:
            case "broadcast":
                return x
            case "transpose":
                return x.transpose(t.params["order"])
            case "reshape":
                return _reshaped(x, t.inputs[0].shape, t.shape)
            case "slice":
                axes = zip(t.params["starts"], t.params["steps"], t.shape, varies, strict=True)
                return x[tuple(slice(a, a + by * n, by) if own else slice(None) for a, by, n, own in axes)]
            case "pad":
                return np.pad(
                    x, [p if own else (0, 0) for p, own in zip(t.params["pads"], varies, strict=True)]
                )
            case "gather":
                return x.take(evaluate(t.inputs[1:])[0], axis) if varies[axis := t.params["axis"]] else x
            case "reduce":
                return summed(x, t.params["axes"])
            case "pool":
                return _windowed(t, x, t.params["kernel"])
            case "conv" | "integer_conv":
                return _windowed(t, summed(x, [-1]), t.inputs[1].shape[1:-1])
        if t.op in _ALONG_LAST:
            return summed(x, [-1])
    # A kernel, for one, may read any pixel.
    everything = (summed(x, range(x.ndim)).reshape((1,) * t.rank) for x in given if x is not None)
    return _joined([_blank(t.rank), *everything])


def hashes(inputs: Mapping[Tensor, Array], outputs: Sequence[Tensor]) -> list[Array]:
    """An input that is not given is the same for every tile."""
    order = [t for t in run_time_order(outputs) if not t.is_constant]
    found: dict[Tensor, Array] = {}
    with np.errstate(all="ignore"):
        for t, freed in zip(order, freed_after((t.inputs for t in order), kept=outputs), strict=True):
            given = [found.get(x) for x in t.inputs]
            found[t] = _hashed(t, given) if given else inputs.get(t, _blank(t.rank))
            for x in freed:
                found.pop(x, None)
    return [found.get(t, _blank(t.rank)) for t in outputs]


def peak_bytes(outputs: Sequence[Tensor]) -> int:
    """The most that a call holds at once, if no op is fused."""
    order = [t for t in run_time_order(outputs) if not t.is_constant]
    held = peak = 0
    for t, freed in zip(order, freed_after((t.inputs for t in order), kept=outputs), strict=True):
        held += t.size * t.dtype.itemsize
        peak = max(peak, held)
        held -= sum(x.size * x.dtype.itemsize for x in freed if not x.is_constant)
    return peak
