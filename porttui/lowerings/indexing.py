"""Gathers, scatters and selections."""

import math

import numpy as np

from .. import prims as px
from ..prims import Tensor
from .arithmetic import mod
from .common import along, check_choice, integer, positions, stack
from .registry import lowering

# From this length on, PyTorch sorts a vector of integers by a method that is stable.
_RADIX_SORTED = 2**15


def _offsets(indices: Tensor, size: int, stride: int) -> Tensor:
    """`indices * stride`, by a look-up that also resolves negative indices and refuses those out of range."""
    return px.gather(positions(size, step=stride), indices, 0)


def _element_offsets(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Where in flattened `x` each index points, when the other coordinates are its own."""
    axis = x.axis(axis)
    if indices.rank != x.rank or any(indices.shape[i] > x.shape[i] for i in range(x.rank) if i != axis):
        raise px.Declined(f"the indices {indices} do not fit {x}")
    others = px.constant(0, np.int64)
    for i, size in enumerate(indices.shape):
        if i != axis and size != 1:
            others += positions(size, i, x.rank, math.prod(x.shape[i + 1 :]))
    return _offsets(indices, x.shape[axis], math.prod(x.shape[axis + 1 :])) + others


def _as_rows(x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """`x` as a matrix, and the row that each index tuple (the last axis of `indices`) picks."""
    end = batch_dims + indices.shape[-1]
    batches = positions(math.prod(x.shape[:batch_dims]), step=math.prod(x.shape[batch_dims:end]))
    rows = px.reshape(batches, x.shape[:batch_dims] + (1,) * (indices.rank - 1 - batch_dims))
    for axis in range(batch_dims, end):
        rows += _offsets(indices[..., axis - batch_dims], x.shape[axis], math.prod(x.shape[axis + 1 : end]))
    matrix = px.reshape(x, (math.prod(x.shape[:end]), math.prod(x.shape[end:])))
    return matrix, px.broadcast(rows, indices.shape[:-1])


def _scattered(matrix: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    check_choice("reduction", reduction, ("none", "add", "mul", "max", "min", "mean"))
    rows, updates = px.reshape(rows, [rows.size]), px.reshape(updates, (rows.size, matrix.shape[1]))
    if reduction != "mean":
        return px.scatter(matrix, rows, updates, reduction)
    # The mean counts the old value too, and rounds integers down.
    totals = px.scatter(px.widened(matrix), rows, px.widened(updates), "add")
    ones = [px.full((size, 1), 1, totals.dtype) for size in (matrix.shape[0], rows.size)]
    counts = px.scatter(ones[0], rows, ones[1], "add")
    totals = totals if px.is_float(totals.dtype) else totals - mod(totals, counts)
    return px.narrowed(totals / counts, matrix)


@lowering("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if indices.is_constant and indices.rank == 0:  # A slice fuses with its neighbours, and a gather does not.
        return x[(slice(None),) * x.axis(axis) + (integer(indices),)]
    return px.gather(x, indices, axis)


@lowering("GatherElements", 11)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return px.gather(px.reshape(x, [x.size]), _element_offsets(x, indices, axis), 0)


@lowering("GatherND", 11)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    picked = px.gather(*_as_rows(x, indices, batch_dims), 0)
    return px.reshape(picked, indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :])


@lowering("Scatter", 9)
@lowering("ScatterElements", 11)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    rows = _element_offsets(x, indices, axis)
    return px.reshape(_scattered(px.reshape(x, (x.size, 1)), rows, updates, reduction), x.shape)


@lowering("ScatterND", 11)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return px.reshape(_scattered(*_as_rows(x, indices), updates, reduction), x.shape)


@lowering("TensorScatter", 24)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    check_choice("mode", mode, ("linear", "circular"))
    axis = cache.axis(axis)
    places = positions(update.shape[axis], axis, axis + 1)
    places = places if write_indices is None else places + along(write_indices, 0, axis + 1)
    places = px.apply("fmod", places, cache.shape[axis]) if mode == "circular" else places
    coordinates = [*(positions(size, i, axis + 1) for i, size in enumerate(update.shape[:axis])), places]
    return scatter_nd(
        cache, stack([px.broadcast(c, update.shape[: axis + 1]) for c in coordinates], -1), update
    )


@lowering("Trilu", 14)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    above = positions(x.shape[-1], 1, 2) - positions(x.shape[-2], 0, 2)
    diagonal = 0 if k is None else px.reshape(k, ())
    return px.where(above >= diagonal if upper else above <= diagonal, x, 0)


@lowering("ReverseSequence", 10)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    steps, ends = (
        positions(x.shape[time_axis], time_axis, 2),
        along(px.cast(lengths, np.int64), batch_axis, 2),
    )
    coordinates = [px.where(steps < ends, ends - 1 - steps, steps)]
    coordinates.insert(batch_axis, px.broadcast(positions(x.shape[batch_axis], batch_axis, 2), x.shape[:2]))
    return gather_nd(x, stack(coordinates, -1))


@lowering("TopK")
def top_k(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    count = integer(k)
    if not 0 <= count <= x.shape[axis]:
        raise px.Declined(f"k={count} does not fit an axis of {x.shape[axis]}")
    indices = px.sliced(px.argsort(x, axis, descending=bool(largest)), axis, 0, count)
    return [gather_elements(x, indices, axis=axis), indices]


@lowering("aten::sort", kind="mojo")
def unstable_sort(x: Tensor, *, dim: int = -1, descending: int = 0) -> list[Tensor]:
    """Equal elements end up as PyTorch leaves them on a CPU under Linux: some models group by that order."""
    if not x.rank or not x.size:
        return [x, px.full(x.shape, 0, np.int64)]
    rows = px.move_axis(px.widened(x) if px.is_float(x.dtype) else px.cast(x, np.int64), dim, -1)
    if x.rank == 1 and x.dtype.kind in "iu" and x.size >= _RADIX_SORTED and not descending:
        order = px.argsort(rows, 0)
    else:
        inputs = [px.reshape(rows, (-1, rows.shape[-1])), px.constant([descending], np.int64)]
        [order] = px.custom(px.library_kernel("sort"), inputs, [(np.int64, inputs[0].shape)], on_host=[0, 1])
    order = px.move_axis(px.reshape(order, rows.shape), -1, dim)
    return [gather_elements(x, order, axis=dim), order]


def true_places(mask: Tensor) -> Tensor:
    """The flat indices at which `mask` is true. Only their number is read back."""
    if not mask.size:
        return positions(0)
    flat = px.reshape(mask, [mask.size])
    flat, ranks = px.settle([flat, px.cumsum(px.cast(flat, np.int64), 0)])
    count = integer(ranks[-1])
    # Row 0 collects the false places, and is dropped.
    rows = px.scatter(
        px.full((count + 1, 1), 0, np.int64), px.where(flat, ranks, 0), positions(mask.size, 0, 2)
    )
    return rows[1:, 0]


@lowering("NonZero", 9)
def non_zero(x: Tensor) -> Tensor:
    places, shape = true_places(px.cast(x, bool)), x.shape or (1,)
    strides = [[max(math.prod(shape[axis + 1 :]), 1)] for axis in range(len(shape))]
    return px.apply("fmod", places[None] / np.array(strides), np.maximum(shape, 1)[:, None])


@lowering("Compress", 9)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (px.reshape(x, [x.size]), 0) if axis is None else (x, axis)
    return px.gather(x, true_places(condition[: x.shape[axis]]), axis)


@lowering("Unique", 11)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    x, axis = (px.reshape(x, [x.size]), 0) if axis is None else (x, axis)
    size = x.shape[axis]
    if not size:
        return [x, *[positions(0)] * 3]
    rows, order = px.reshape(px.move_axis(x, axis, 0), (size, x.size // size)), positions(size)
    for column in reversed(range(rows.shape[1])):  # Stable sorts, last key first, order the rows as words.
        order = px.gather(order, px.argsort(px.gather(rows[:, column], order, 0), 0), 0)
    (order,) = px.settle([order])
    ordered = px.gather(rows, order, 0)
    differs = px.reduce("max", ~px.apply("equal", ordered[1:], ordered[:-1]), [1], keepdims=False)
    is_first = px.concat([px.constant([True]), differs], 0)
    starts = true_places(is_first)
    firsts = px.gather(order, starts, 0)
    counts = px.concat([starts[1:], px.constant([size], np.int64)], 0) - starts
    inverse = px.gather(px.cumsum(px.cast(is_first, np.int64), 0) - 1, px.argsort(order, 0), 0)
    if not sorted:
        by_appearance = px.argsort(firsts, 0)
        firsts, counts = px.gather(firsts, by_appearance, 0), px.gather(counts, by_appearance, 0)
        inverse = px.gather(px.argsort(by_appearance, 0), inverse, 0)
    return [px.gather(x, firsts, axis), firsts, inverse, counts]
