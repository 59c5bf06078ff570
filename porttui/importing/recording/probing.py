"""Whether an op can be traced without its inputs' values, and what to do for those that read them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from porttui.compat.pytorch import FakeTensorMode, pytree, schema_of

aten: Any = torch.ops.aten


class Traceable(NamedTuple):
    # The sizes that depend on the data, by result and axis.
    open_sizes: tuple[tuple[int, int], ...] = ()


_known: dict[tuple[Any, str], Traceable | None] = {}


def probe(op: Any, args: Any, kwargs: Any) -> Traceable | None:
    """Tries the op on tensors that have no values."""
    flat = pytree.tree_leaves((args, kwargs))
    kind = repr(
        [(x.dtype, x.ndim) if isinstance(x, Tensor) else x if x in (None, -1, 0) else 1 for x in flat]
    )
    if _known.get((op, kind)) is None:  # A failure may be that of these arguments alone.
        _known[op, kind] = _probed(op, args, kwargs)
    return _known[op, kind]


def _probed(op: Any, args: Any, kwargs: Any) -> Traceable | None:
    if op is aten.lift_fresh.default:
        return Traceable()
    if op.namespace != "aten" and schema_of(op).is_mutable:  # It has no form in a graph.
        return None
    try:
        with FakeTensorMode(shape_env=ShapeEnv(), allow_fallback_kernels=False):
            args, kwargs = pytree.tree_map_only(Tensor, _blank, (args, kwargs))
            results = pytree.tree_leaves(op(*args, **kwargs))
    except Exception:
        return None
    if any(isinstance(y, torch.SymInt | torch.SymFloat | torch.SymBool) for y in results):
        return None
    shapes = [y.shape if isinstance(y, Tensor) else () for y in results]
    sizes = ((i, axis, n) for i, shape in enumerate(shapes) for axis, n in enumerate(shape))
    return Traceable(tuple((i, axis) for i, axis, n in sizes if not isinstance(n, int)))


def _blank(x: Tensor) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)


def _packed(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    counts = [int(n) for n in lengths.tolist()]
    if counts != sorted(counts, reverse=True) or counts[-1] <= 0:
        raise RuntimeError("`lengths` must be above 0, and sorted in decreasing order")
    steps, sizes = (
        x.transpose(0, 1) if batch_first else x,
        [sum(n > t for n in counts) for t in range(counts[0])],
    )
    return torch.cat([steps[t, :size] for t, size in enumerate(sizes)]), torch.tensor(sizes)


def _padded(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, fill: float, length: int
) -> tuple[Tensor, Tensor]:
    sizes = [int(n) for n in batch_sizes.tolist()]
    rows = [*data.split(sizes), *[data[:0]] * (length - len(sizes))]
    steps = [torch.cat([x, data.new_full((sizes[0] - len(x), *data.shape[1:]), fill)]) for x in rows]
    lengths = [sum(size > row for size in sizes) for row in range(sizes[0])]
    return torch.stack(steps, int(batch_first)), torch.tensor(lengths)


def _with_read(op: Any, position: int) -> Callable[..., Any]:
    """The op reads that argument's memory."""

    def rewritten(*args: Any, **kwargs: Any) -> Any:
        values = pytree.tree_map(int, args[position].tolist())
        return op.decompose(*args[:position], torch.tensor(values), *args[position + 1 :], **kwargs)

    return rewritten


def _item(x: Tensor) -> Any:
    return bool(x) if x.dtype == torch.bool else float(x) if x.is_floating_point() else int(x)


# In terms of other ops, and of the reads that the recorder sees.
REWRITES: dict[Any, Callable[..., Any]] = {
    aten.item.default: _item,
    aten._local_scalar_dense.default: _item,
    aten.is_nonzero.default: bool,
    aten.equal.default: lambda a, b: a.shape == b.shape and bool((a == b).all()),
    aten.allclose.default: lambda *args, **kwargs: bool(torch.isclose(*args, **kwargs).all()),
    aten._pack_padded_sequence.default: _packed,
    aten._pad_packed_sequence.default: _padded,
    **{op.data: _with_read(op.data, 1) for op in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)},
    (_split := aten.tensor_split.tensor_indices_or_sections): _with_read(_split, 1),
}
