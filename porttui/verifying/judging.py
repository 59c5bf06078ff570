"""Judge one node's outputs against the reference's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from porttui.checking.compare import Comparison, compare
from porttui.graph.nodes import TORCH_DOMAIN, attributes, dtype_of, subgraphs
from porttui.importing.inference import MAY_BE_RANDOM
from porttui.prims.tensor import Array, is_float

_STEP_FUNCTIONS = ("Floor", "Ceil", "Round", "Sign", "Hardmax", "Mod", "ThresholdedRelu", "If", "Loop")
_CHUNK = 2**18


def is_random(node: ir.Node) -> bool:
    if node.domain == TORCH_DOMAIN:
        namespace, name, overload = node.op_type.split(".")
        op = getattr(getattr(getattr(torch.ops, namespace), name), overload)
        return torch.Tag.nondeterministic_seeded in op.tags
    return node.op_type in MAY_BE_RANDOM or any(is_random(n) for graph in subgraphs(node) for n in graph)


def is_discontinuous(node: ir.Node) -> bool:
    """Whether the last bit of a float input can change its result by a whole step."""
    takes, gives = ([dtype_of(v) for v in values if v is not None] for values in (node.inputs, node.outputs))
    to_integers = any(d and is_float(d) for d in takes) and any(d and not is_float(d) for d in gives)
    return to_integers or node.op_type in _STEP_FUNCTIONS


def compare_closely(actual: Array, expected: Array, tolerance: float | None) -> Comparison:
    """`compare`, and also against each element's own size: one huge channel must not hide another's fault."""
    found = compare(actual, expected, tolerance)
    if not found.match or not found.absolute or not is_float(expected.dtype):
        return found
    parts = [slice(start, start + _CHUNK) for start in range(0, expected.size, _CHUNK)]

    def finite(array: Array, part: slice) -> Array:
        return np.nan_to_num(array.reshape(-1)[part].astype(np.float64), posinf=0, neginf=0)

    actual, expected = np.ascontiguousarray(actual), np.ascontiguousarray(expected)
    typical = np.sqrt(sum(np.square(finite(expected, part)).sum() for part in parts) / expected.size) or 1.0
    if found.absolute <= found.limit * typical:
        return found
    for part in parts:
        got, wanted = finite(actual, part), finite(expected, part)
        errors = np.abs(got - wanted) / (np.abs(wanted) + typical)
        if errors[at := int(errors.argmax())] > found.limit:
            index = tuple(int(i) for i in np.unravel_index(part.start + at, expected.shape or (1,)))
            shown = f"{got[at]:.7g}", f"{wanted[at]:.7g}"
            note = f"element {list(index)} is {shown[0]}, and should be {shown[1]}"
            changes: dict[str, Any] = {
                "worst_index": index,
                "worst_actual": shown[0],
                "worst_expected": shown[1],
            }
            return replace(found, match=False, note=note, error=float(errors[at]), **changes)
    return found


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
