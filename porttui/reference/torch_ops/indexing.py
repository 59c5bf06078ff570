"""Gathers, scatters and selections."""

import math

import torch
from torch import Tensor

from porttui.reference.torch_ops.registry import op

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _from_start(indices: Tensor, length: int) -> Tensor:
    return torch.where(indices < 0, indices + length, indices).long()


@op("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    if indices.ndim == 0 and indices.is_cpu:
        return x.select(axis, int(indices))
    axis %= x.ndim
    taken = x.index_select(axis, _from_start(indices, x.shape[axis]).reshape(-1))
    return taken.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x.gather(axis, _from_start(indices, x.shape[axis]))


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [
        torch.arange(length, device=x.device).view(-1, *[1] * (indices.ndim - 2 - axis))
        for axis, length in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batches, *indices.long().unbind(-1))]


@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    indices = _from_start(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    return x.scatter_reduce(axis, indices, updates, _REDUCTIONS[reduction])


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    coordinates = indices.long().unbind(-1)
    if reduction in ("none", "add"):
        return x.index_put(coordinates, updates, accumulate=reduction == "add")
    rows = torch.zeros_like(coordinates[0])
    for length, coordinate in zip(x.shape, coordinates, strict=False):
        rows = rows * length + _from_start(coordinate, length)
    width = math.prod(x.shape[len(coordinates) :])
    rows = rows.reshape(-1, 1).expand(-1, width)
    table = x.reshape(-1, width).scatter_reduce(0, rows, updates.reshape(-1, width), _REDUCTIONS[reduction])
    return table.reshape(x.shape)


@op("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return x.nonzero().T


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (x.reshape(-1) if axis is None else x).index_select(axis or 0, condition.nonzero()[:, 0])


@op("TopK")
def top_k(
    x: Tensor, *, axis: int, k: int = 0, K: list[int] | None = None, largest: int = 1
) -> tuple[Tensor, Tensor]:
    # ONNX breaks ties by index, which torch.topk does not promise.
    values, indices = x.sort(dim=axis, descending=bool(largest), stable=True)
    count = K[0] if K else k
    return values.narrow(axis, 0, count), indices.narrow(axis, 0, count)
