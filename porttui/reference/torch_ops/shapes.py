"""Ops that make, reshape, cut and join tensors."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from porttui.reference.tensors import to_torch
from porttui.reference.torch_ops.registry import op


@op("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64, device=x.device)


@op("Size")
def size(x: Tensor) -> Tensor:
    return torch.tensor(x.numel(), device=x.device)


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Any = None) -> Tensor:
    fill = torch.zeros(()) if value is None else to_torch(value)
    return torch.full(shape.tolist(), fill.item(), dtype=fill.dtype, device=shape.device)


@op("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    count = max(math.ceil((limit.item() - start.item()) / delta.item()), 0)
    wide = torch.promote_types(start.dtype, torch.float32) if start.is_floating_point() else start.dtype
    return (torch.arange(count, dtype=wide, device=start.device) * delta + start).to(start.dtype)


@op("Reshape")
def reshape(x: Tensor, *, shape: list[int], allowzero: int = 0) -> Tensor:
    if 0 in shape and not allowzero:
        shape = [dim or x.shape[axis] for axis, dim in enumerate(shape)]
    return x.reshape(shape)


@op("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze")
def squeeze(x: Tensor, *, axes: list[int] | None = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(axes)


@op("Unsqueeze")
def unsqueeze(x: Tensor, *, axes: list[int] | int) -> Tensor:
    axes = [axes] if isinstance(axes, int) else axes
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


@op("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(perm or list(reversed(range(x.ndim))))


@op("Expand")
def expand(x: Tensor, *, shape: list[int]) -> Tensor:
    own = [1] * (len(shape) - x.ndim) + list(x.shape)
    shape = [1] * (x.ndim - len(shape)) + shape
    return x.expand([mine if wanted == 1 else wanted for mine, wanted in zip(own, shape, strict=True)])


@op("Tile")
def tile(x: Tensor, *, repeats: list[int]) -> Tensor:
    return x.repeat(repeats)


@op("Concat")
def concat(*tensors: Tensor, axis: int) -> Tensor:
    return torch.cat(tensors, axis)


@op("Split")
def split_up(
    x: Tensor, *, axis: int, output_count: int, split: list[int] | None = None
) -> tuple[Tensor, ...]:
    if not split:
        step = -(-x.shape[axis] // output_count)
        return x.tensor_split([step * part for part in range(1, output_count)], axis)
    return x.split_with_sizes(split, axis)


@op("Slice")
def slice_of(
    x: Tensor,
    *,
    starts: list[int],
    ends: list[int],
    axes: list[int] | None = None,
    steps: list[int] | None = None,
) -> Tensor:
    for axis, start, end, step in zip(
        axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
    ):
        length = x.shape[axis]
        # Going backwards from before the start, ONNX still takes the first element; Python takes none.
        taken = range(length)[max(start, -length) : end : step]
        if not taken:
            x = x.narrow(axis, 0, 0)
            continue
        first, last = sorted((taken[0], taken[-1]))
        x = x[(slice(None),) * (axis % x.ndim) + (slice(first, last + 1, min(abs(step), length)),)]
        x = x.flip(axis) if step < 0 else x
    return x


@op("Pad")
def pad(
    x: Tensor,
    *,
    pads: list[int],
    mode: str,
    value: float = 0,
    constant_value: Any = None,
    axes: list[int] | None = None,
) -> Tensor:
    amounts = [(0, 0)] * x.ndim
    for index, axis in enumerate(range(x.ndim) if axes is None else axes):
        amounts[axis] = pads[index], pads[index + len(pads) // 2]
    flat = [amount for pair in reversed(amounts) for amount in pair]
    if mode == "constant":
        fill = constant_value[0] if isinstance(constant_value, list) and constant_value else constant_value
        if min(flat, default=0) < 0:  # A crop may reach into the padding of the other side.
            x, flat = F.pad(x, [max(n, 0) for n in flat], value=fill or value), [min(n, 0) for n in flat]
        return F.pad(x, flat, value=fill or value)
    within = all(min(pair) >= 0 and max(pair) < length for pair, length in zip(amounts, x.shape, strict=True))
    if within and 3 <= x.ndim <= 5 and not any(flat[-4:]) and x.is_floating_point():
        return F.pad(x, flat[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))
    x = F.pad(x, [min(amount, 0) for amount in flat])
    for axis, (before, after) in enumerate(amounts):
        if before > 0 or after > 0:
            length = x.shape[axis]
            index_of = torch.arange(-max(before, 0), length + max(after, 0), device=x.device)
            if mode == "reflect" and length > 1:
                index_of = length - 1 - (index_of % (2 * length - 2) - length + 1).abs()
            x = x.index_select(axis, index_of % length if mode == "wrap" else index_of.clamp(0, length - 1))
    return x


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    x = F.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x


@op("Trilu")
def trilu(x: Tensor, *, upper: int, k: Any = 0) -> Tensor:
    diagonal = k[0] if isinstance(k, list) else k
    return x.triu(diagonal) if upper else x.tril(diagonal)
