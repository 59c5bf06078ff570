"""The two builds of a trace, as schedules."""

from collections.abc import Mapping, Sequence

from .generic import op_by_op
from .passes import simplify
from .passes.rewriting import run_time_order
from .schedule import Schedule, whole_graph
from .target import Target
from .tensor import Tensor

MODES = ("quick", "optimised")


def inputs_of(outputs: Sequence[Tensor]) -> list[Tensor]:
    return [t for t in run_time_order(outputs) if t.op == "input"]


def scheduled(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    target: Target,
    mode: str,
    variants: Mapping[int, str] | None = None,
) -> Schedule:
    """`variants` is as for `simplify`."""
    simplified = simplify(outputs, target, variants, optimised=mode != "quick")
    return (op_by_op if mode == "quick" else whole_graph)(inputs, simplified)
