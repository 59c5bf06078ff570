"""PyTorch ops that the exporter lacks or gets wrong, in terms of ops that it has."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
aten: Any = torch.ops.aten
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def decomposes(*ops: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        DECOMPOSITIONS.update(dict.fromkeys(ops, function))
        return function

    return register


@decomposes(aten.sort.stable)
def _sort(x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """ONNX's TopK is stable. The other sort stays a PyTorch op, which the kernel library has."""
    return (
        x.topk(x.shape[dim], dim, descending) if stable and x.ndim else aten.sort.default(x, dim, descending)
    )


@decomposes(aten.masked_select.default)
def _selected(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, mask.reshape(-1).nonzero()[:, 0])


@decomposes(aten.pow.Tensor_Scalar)
def _power(x: Tensor, exponent: Any) -> Any:
    """The exporter takes no exponent that was read from a tensor with `item()`."""
    if not isinstance(exponent, torch.SymFloat | torch.SymInt):
        return NotImplemented
    return x ** torch.scalar_tensor(exponent, dtype=torch.result_type(x, exponent))  # type: ignore[arg-type, call-overload]


@decomposes(aten.kthvalue.default)
def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple(
        y.narrow(dim, k - 1, 1) if keepdim else y.select(dim, k - 1) for y in x.sort(dim=dim, stable=True)
    )


@decomposes(aten.median.dim)
def _median_along(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    values, places = _kth_value(x, (x.shape[dim] + 1) // 2, dim, keepdim)
    has_nan = x.isnan().any(dim, keepdim)
    first_nan = x.isnan().long().argmax(dim, keepdim)
    return values.masked_fill(has_nan, math.nan) if x.is_floating_point() else values, places.where(
        ~has_nan, first_nan
    )


@decomposes(aten.median.default)
def _median(x: Tensor) -> Tensor:
    return _median_along(x.flatten(), 0)[0]


def _scan(combine: Callable[..., Sequence[Tensor]], dim: int, *parts: Tensor) -> tuple[Tensor, ...]:
    """In doubling steps. `combine` takes the earlier parts, then the later ones."""
    length, reach = parts[0].shape[dim], 1
    while reach < length:
        joined = combine(*(x.narrow(dim, start, length - reach) for start in (0, reach) for x in parts))
        parts = tuple(
            torch.cat([x.narrow(dim, 0, reach), y], dim) for x, y in zip(parts, joined, strict=True)
        )
        reach *= 2
    return parts


@decomposes(aten.cumprod.default)
def _cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(dtype or (x.dtype if x.is_floating_point() or x.is_complex() else torch.int64))
    return _scan(lambda a, b: [a * b], dim, x)[0].clone()


def _running_extreme(is_better: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Any]:
    def combine(old: Tensor, old_place: Tensor, new: Tensor, new_place: Tensor) -> list[Tensor]:
        wins = is_better(new, old) | new.isnan()
        return [new.where(wins, old), new_place.where(wins, old_place)]

    def running(x: Tensor, dim: int) -> tuple[Tensor, ...]:
        places = torch.ones_like(x, dtype=torch.int64).cumsum(dim) - 1
        return _scan(combine, dim, x.clone(), places)

    return running


decomposes(aten.cummax.default)(_running_extreme(torch.ge))
decomposes(aten.cummin.default)(_running_extreme(torch.le))


@decomposes(torch.ops.prims.prod.default)
def _product(x: Tensor, dims: Sequence[int], *, output_dtype: torch.dtype | None = None) -> Tensor:
    for dim in sorted(dims, reverse=True):
        x = aten.prod.dim_int(x, dim)
    return x


@decomposes(aten._cdist_forward.default)
def _distances(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)
    return norms


@decomposes(aten.searchsorted.Tensor)
def _search(
    edges: Tensor,
    x: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Any = None,
    sorter: Any = None,
) -> Tensor:
    """By counting, which holds a flag for each pair of a value and an edge."""
    edges, x = edges if edges.ndim == 1 else edges.unsqueeze(-2), x.unsqueeze(-1)
    is_before = edges > x if right or side == "right" else edges >= x
    return (~is_before).sum(-1).to(torch.int32 if out_int32 else torch.int64)


def _adaptive_windows(size: int, count: int) -> tuple[Tensor, Tensor]:
    """A row of positions for each window, filled up with its last, and which of them are its own."""
    windows = torch.arange(count).unsqueeze(1)
    starts, ends = windows * size // count, ((windows + 1) * size + count - 1) // count
    places = starts + torch.arange((size + count - 1) // count + 1)
    return places.minimum(ends - 1), places < ends


@decomposes(aten._adaptive_avg_pool3d.default)
def _adaptive_average(x: Tensor, sizes: Sequence[int]) -> Tensor:
    for dim, count in enumerate(sizes, x.ndim - len(sizes)):
        places, is_own = _adaptive_windows(x.shape[dim], count)
        x = (x.movedim(dim, -1)[..., places].where(is_own, 0).sum(-1) / is_own.sum(-1)).movedim(-1, dim)
    return x


@decomposes(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_maximum(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The last axis first, so that the first of equal maxima wins."""
    plane = x.shape[x.ndim - len(sizes) :]
    found = torch.arange(math.prod(plane)).reshape(plane).expand(x.shape)
    for dim, count in reversed(list(enumerate(sizes, x.ndim - len(sizes)))):
        places, _ = _adaptive_windows(x.shape[dim], count)
        x, best = x.movedim(dim, -1)[..., places].max(-1)
        found = found.movedim(dim, -1)[..., places].gather(-1, best.unsqueeze(-1)).squeeze(-1)
        x, found = x.movedim(-1, dim), found.movedim(-1, dim)
    return x, found


@decomposes(aten.unfold_backward.default)
def _overlap_add(frames: Tensor, input_sizes: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    """What `istft` ends in: each frame is cut into hops, and the hops are added at their offsets."""
    frames, pad = frames.movedim(dim % len(input_sizes), -2), torch.nn.functional.pad
    count = (size + step - 1) // step
    hops = pad(frames, (0, count * step - size)).unflatten(-1, (count, step)).unbind(-2)
    first, *others = (pad(hop, (0, 0, offset, count - 1 - offset)) for offset, hop in enumerate(hops))
    signal = sum(others, first).flatten(-2)
    return pad(signal, (0, input_sizes[dim] - signal.shape[-1])).movedim(-1, dim)


@decomposes(aten.hypot.default)
def _hypot(a: Tensor, b: Tensor) -> Tensor:
    """Scaled, so that no square overflows."""
    a, b = a.abs(), b.abs()
    large, small = a.maximum(b), a.minimum(b)
    return large * (1 + (small / large).where(small < large, 1) ** 2).sqrt()


@decomposes(aten.squeeze.dim)
def _squeeze(x: Tensor, dim: int) -> Any:
    """The exporter would squeeze an axis that is longer than 1."""
    return x.clone() if x.ndim and isinstance(x.shape[dim], int) and x.shape[dim] != 1 else NotImplemented


decomposes(torch.ops.prims.view_of.default)(torch.clone)


@decomposes(aten.linalg_vector_norm.default)
def _norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    """The exporter forgets `keepdim` if no axes are named."""
    if dim is not None or not keepdim or not x.ndim:
        return NotImplemented
    return torch.linalg.vector_norm(x, ord, list(range(x.ndim)), True, **options)


def _over_named_axes(op: Any) -> Callable[..., Any]:
    return lambda x, dim=(), keepdim=False: (
        NotImplemented if dim else op(x, list(range(x.ndim)), keepdim) if x.ndim else x.clone()
    )


for _op in (aten.amax.default, aten.amin.default):
    decomposes(_op)(_over_named_axes(_op))


@decomposes(aten.repeat_interleave.Tensor)
def _repeats(counts: Tensor, *, output_size: int | None = None) -> Any:
    if output_size is None:
        return NotImplemented
    return torch.searchsorted(counts.cumsum(0), torch.arange(output_size), right=True).to(counts.dtype)


@decomposes(aten.scatter_reduce.two)
def _scatter_mean(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    if reduce != "mean" or not x.is_floating_point():
        return NotImplemented
    source = source[tuple(map(slice, index.shape))]
    counts = torch.full_like(x, int(include_self)).scatter_add(dim, index, torch.ones_like(source))
    totals = (x if include_self else torch.zeros_like(x)).scatter_add(dim, index, source)
    return (totals / counts).where(counts > 0, x)


@decomposes(aten.scaled_dot_product_attention.default)
def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *rest: Any, **options: Any
) -> Any:
    """The exporter takes four axes, and no other number."""
    if query.ndim == key.ndim == value.ndim == 4:
        return NotImplemented
    rank = max(query.ndim, key.ndim, value.ndim)
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in (query, key, value)))

    def with_four_axes(x: Tensor) -> Tensor:
        x = x[(None,) * (max(rank, 4) - x.ndim)]
        return x if rank <= 4 else x.expand(*batch, -1, -1, -1).flatten(0, -4)

    mask = attn_mask if attn_mask is None or rank <= 4 else with_four_axes(attn_mask)
    y = aten.scaled_dot_product_attention.default(
        *map(with_four_axes, (query, key, value)), mask, *rest, **options
    )
    return y[(0,) * (4 - rank)] if rank <= 4 else y.unflatten(0, batch)
