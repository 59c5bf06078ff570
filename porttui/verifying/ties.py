"""Tell a tie from a fault, for one node on the reference's inputs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from porttui.graph.nodes import attributes
from porttui.prims.tensor import Array


def picks_equals(node: ir.Node, data: Array, actual: Sequence[Array], expected: Sequence[Array]) -> bool:
    """Whether a TopK, ArgMax or ArgMin differs only in which of several equal elements it points to."""
    if node.op_type not in ("TopK", "ArgMax", "ArgMin") or actual[-1].shape != expected[-1].shape:
        return False
    axis = attributes(node).get("axis", -1 if node.op_type == "TopK" else 0)
    ours, theirs = (i if i.ndim == data.ndim else np.expand_dims(i, axis) for i in (actual[-1], expected[-1]))
    is_distinct = not (np.diff(np.sort(ours, axis), axis=axis) == 0).any()
    if not is_distinct or ours.min() < 0 or ours.max() >= data.shape[axis]:
        return False
    values_agree = all(np.array_equal(a, b) for a, b in zip(actual[:-1], expected[:-1], strict=True))
    picked, wanted = (np.take_along_axis(data, i, axis) for i in (ours, theirs))
    return values_agree and np.array_equal(picked, wanted)
