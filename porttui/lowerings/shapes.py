"""Ops that rearrange, cut or extend a tensor."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import prims as px
from ..prims import Tensor
from .common import Ints, check_choice, ints, pad_axis
from .registry import lowering


@lowering("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@lowering("Reshape", 5)
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return px.reshape(x, [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(ints(shape))])


@lowering("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return px.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@lowering("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    dropped = {x.axis(axis) for axis in ints(axes)} or {i for i, n in enumerate(x.shape) if n == 1}
    return px.reshape(x, [n for i, n in enumerate(x.shape) if i not in dropped])


@lowering("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    added, shape = ints(axes), list(x.shape)
    for axis in sorted(range(x.rank + len(added))[axis] for axis in added):
        shape.insert(axis, 1)
    return px.reshape(x, shape)


@lowering("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return px.transpose(x, perm or reversed(range(x.rank)))


@lowering("Expand", 8)
def expand(x: Tensor, shape: Ints) -> Tensor:
    return px.broadcast(x, np.broadcast_shapes(x.shape, tuple(ints(shape))))


@lowering("Tile", 6)
def tile(x: Tensor, repeats: Ints) -> Tensor:
    for axis, (size, count) in enumerate(zip(x.shape, ints(repeats), strict=True)):
        if size == 1:
            x = px.broadcast(x, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
        elif count != 1:
            x = px.gather(x, np.tile(np.arange(size), count), axis)
    return x


@lowering("Concat", 4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    # PyTorch lets an empty vector join tensors of any shape, and its exporters keep such inputs.
    return px.concat([part for part in parts if part.shape != (0,)] or parts, axis)


@lowering("Split", 2)
def split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int = 1
) -> list[Tensor]:
    size, count = x.shape[axis], num_outputs or outputs
    sizes = ints(split)
    if sizes and sum(sizes) != size:
        raise px.Declined(f"the parts {sizes} do not add up to {size}")
    edges = itertools.accumulate(sizes or [-(-size // count)] * count, initial=0)
    return [px.sliced(x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


@lowering("Slice")
def strided_slice(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    begins = ints(starts)
    index = [slice(None)] * x.rank
    chosen, strides = ints(axes) or range(len(begins)), ints(steps) or [1] * len(begins)
    for axis, start, end, step in zip(chosen, begins, ints(ends), strides, strict=True):
        # Unlike Python, ONNX moves a start that lies before the axis onto its first element.
        index[x.axis(axis)] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


@lowering("Pad", 2)
def pad(
    x: Tensor,
    pads: Ints,
    value: Tensor | float | None = None,
    axes: Ints | None = None,
    *,
    mode: Any = "constant",
) -> Tensor:
    check_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    flat, amounts = ints(pads), [(0, 0)] * x.rank
    chosen = range(x.rank) if axes is None else ints(axes)
    for axis, before, after in zip(chosen, flat[: len(chosen)], flat[len(chosen) :], strict=True):
        size = x.shape[axis]  # A crop that passes the far end goes on into that end's padding.
        amounts[x.axis(axis)] = (
            max(before, -size) + min(after + size, 0),
            max(after, -size) + min(before + size, 0),
        )
    if mode == "constant":
        return px.pad(
            x, amounts, 0 if value is None or (isinstance(value, Tensor) and not value.size) else value
        )
    for axis, (before, after) in enumerate(amounts):
        if before or after:
            kept = np.arange(max(-before, 0), x.shape[axis] + min(after, 0))
            x = px.gather(x, np.pad(kept, (max(before, 0), max(after, 0)), mode), axis)
    return x


@lowering("CenterCropPad", 18)
def center_crop_pad(x: Tensor, shape: Ints, *, axes: Sequence[int] | None = None) -> Tensor:
    for axis, size in zip(axes or range(x.rank), ints(shape), strict=True):
        extra = size - x.shape[axis]
        x = pad_axis(x, axis, int(extra / 2), extra - int(extra / 2))
    return x


@lowering("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    """Written channels last, where the convolution before it leaves its result."""
    check_choice("mode", mode, ("DCR", "CRD"))
    (batch, channels, height, width), block = x.shape, blocksize
    depth = channels // block**2
    parts, order = ((block, block, depth), (3, 4, 5)) if mode == "DCR" else ((depth, block, block), (4, 5, 3))
    blocks = px.reshape(px.move_axis(x, 1, -1), (batch, height, width, *parts))
    pixels = px.transpose(blocks, (0, 1, order[0], 2, *order[1:]))
    return px.move_axis(px.reshape(pixels, (batch, height * block, width * block, depth)), -1, 1)


@lowering("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    check_choice("mode", mode, ("DCR", "CRD"))
    (batch, channels, height, width), block = x.shape, blocksize
    rows, columns = height // block, width // block
    blocks = px.reshape(px.move_axis(x, 1, -1), (batch, rows, block, columns, block, channels))
    deep = px.transpose(blocks, (0, 1, 3, 2, 4, 5) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return px.move_axis(px.reshape(deep, (batch, rows, columns, channels * block**2)), -1, 1)


@lowering("OptionalGetElement", 18)
def optional_get_element(x: Tensor) -> Tensor:
    return x


@lowering("OptionalHasElement", 18)
def optional_has_element(x: Tensor | None = None) -> Tensor:
    return px.constant(x is not None)
