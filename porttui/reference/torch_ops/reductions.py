"""Reductions and scans along axes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from porttui.reference.torch_ops.registry import op

Reducer = Callable[[Tensor, list[int]], Tensor]


def reduction(op_type: str) -> Callable[[Reducer], Reducer]:
    """Register a function that reduces the given axes and keeps them."""

    def register(reducer: Reducer) -> Reducer:
        @op(op_type)
        def run(x: Tensor, *, keepdims: int, axes: Any = None, noop_with_empty_axes: int = 0) -> Tensor:
            axes = [axes] if isinstance(axes, int) else axes
            if not axes and (noop_with_empty_axes or x.ndim == 0):
                return reducer(x.unsqueeze(0), [0]).squeeze(0).to(x.dtype)
            axes = axes or list(range(x.ndim))
            result = reducer(x, axes).to(x.dtype)
            return result if keepdims else result.squeeze(axes)

        return reducer

    return register


def _wide(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


@reduction("ReduceSum")
def reduce_sum(x: Tensor, axes: list[int]) -> Tensor:
    return x.sum(axes, keepdim=True)


@reduction("ReduceMean")
def reduce_mean(x: Tensor, axes: list[int]) -> Tensor:
    return x.mean(axes, keepdim=True)


@reduction("ReduceProd")
def reduce_prod(x: Tensor, axes: list[int]) -> Tensor:
    x = _wide(x)
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


def _extreme(x: Tensor, axes: list[int], largest: bool) -> Tensor:
    if x.numel():
        return x.amax(axes, keepdim=True) if largest else x.amin(axes, keepdim=True)
    low, high = -math.inf, math.inf
    if not x.is_floating_point():
        low, high = (0, 1) if x.dtype == torch.bool else (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    return torch.full_like(reduce_sum(x, axes), low if largest else high)


@reduction("ReduceMax")
def reduce_max(x: Tensor, axes: list[int]) -> Tensor:
    return _extreme(x, axes, largest=True)


@reduction("ReduceMin")
def reduce_min(x: Tensor, axes: list[int]) -> Tensor:
    return _extreme(x, axes, largest=False)


@reduction("ReduceL1")
def reduce_l1(x: Tensor, axes: list[int]) -> Tensor:
    return reduce_sum(x.abs(), axes)


@reduction("ReduceL2")
def reduce_l2(x: Tensor, axes: list[int]) -> Tensor:
    return reduce_sum_square(x, axes).sqrt()


@reduction("ReduceSumSquare")
def reduce_sum_square(x: Tensor, axes: list[int]) -> Tensor:
    return reduce_sum(_wide(x).square(), axes)


@reduction("ReduceLogSum")
def reduce_log_sum(x: Tensor, axes: list[int]) -> Tensor:
    return reduce_sum(_wide(x), axes).log()


@reduction("ReduceLogSumExp")
def reduce_log_sum_exp(x: Tensor, axes: list[int]) -> Tensor:
    return _wide(x).logsumexp(axes, keepdim=True)


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return reduce_mean(x, list(range(2, x.ndim)))


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce_max(x, list(range(2, x.ndim)))


def _position(find: Callable[..., Tensor], x: Tensor, axis: int, keepdims: int, last: int) -> Tensor:
    if last:
        return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
    return find(x, axis, bool(keepdims))


@op("ArgMax")
def arg_max(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    return _position(torch.argmax, x, axis, keepdims, select_last_index)


@op("ArgMin")
def arg_min(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    return _position(torch.argmin, x, axis, keepdims, select_last_index)


@op("CumSum")
def cum_sum(x: Tensor, *, axis: Any, exclusive: int, reverse: int) -> Tensor:
    axis = axis[0] if isinstance(axis, list) else axis
    sums = (x.flip(axis) if reverse else x).cumsum(axis, dtype=x.dtype)
    if exclusive and x.numel():
        sums = sums.roll(1, axis)
        sums.select(axis, 0).zero_()
    return sums.flip(axis) if reverse else sums
