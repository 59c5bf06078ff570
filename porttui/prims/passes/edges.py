"""Copy the transposes between a graph's edge and a kernel: nothing fuses with them, and MAX's own is slow."""

from collections.abc import Sequence

import numpy as np

from ..movement import reshape
from ..tensor import Tensor
from ..views import merged_axes, strided_copy, view_of
from .rewriting import rewrite, run_time_order


def copy_at_edges(outputs: Sequence[Tensor]) -> list[Tensor]:
    def unflattened(t: Tensor) -> Tensor:
        return t.inputs[0] if t.op == "reshape" else t

    read = {unflattened(x) for t in run_time_order(outputs) if t.op == "custom" for x in t.inputs}
    results = rewrite(outputs, lambda t, _: _copied(t, "input") if t in read else None)
    ends = set(results)
    return rewrite(results, lambda t, _: _copied(t, "result") if t in ends else None)


def _copied(t: Tensor, source: str) -> Tensor | None:
    if t.op != "transpose" or t.dtype != np.float32 or (view := view_of(t)).base.op != source:
        return None
    flat = reshape(view.base, [view.base.size])
    return reshape(strided_copy(flat, view.offset, merged_axes(t.shape, view.strides)), t.shape)
