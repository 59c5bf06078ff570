"""If, Loop and Scan. Only the branch taken is traced, and loops are unrolled."""

from collections.abc import Callable, Sequence

import numpy as np

from .. import prims as px
from ..prims import Tensor
from .common import integer, stack
from .registry import lowering

Subgraph = Callable[..., list[Tensor]]
MOST_STEPS = 10_000
# Counters and conditions are folded as the loop goes; anything larger stays lazy.
_SMALL = 16


def check_steps(count: int) -> None:
    if count > MOST_STEPS:
        raise px.Declined(f"loops are unrolled, and this one has more than {MOST_STEPS:,} steps")


def _folded(x: Tensor) -> Tensor:
    return px.constant(px.read(x)) if x.is_constant and x.size <= _SMALL else x


def _stacked(steps: list[list[Tensor]], blank_step: Callable[[], list[Tensor]]) -> list[Tensor]:
    """Each scan output over all the steps. With no steps, one is traced only to learn the types."""
    if not steps:
        return [px.full((0, *x.shape), 0, x.dtype) for x in blank_step()]
    return [stack(column) for column in zip(*steps, strict=True)]


@lowering("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    return then_branch() if integer(condition) else else_branch()


@lowering("Loop")
def loop(
    trips: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Tensor,
    body: Subgraph,
    outputs: int = 0,
) -> list[Tensor]:
    limit = MOST_STEPS + 1 if trips is None else integer(trips)
    going, state, kept = px.constant(True) if condition is None else condition, list(initial), len(initial)
    steps: list[list[Tensor]] = []
    while len(steps) < limit and integer(going):
        check_steps(len(steps) + 1)
        results = [_folded(x) for x in body(px.constant(len(steps), np.int64), going, *state)]
        going, *rest = results if results[0].is_constant else px.settle(results)
        state = rest[:kept]
        steps.append(rest[kept:])
    if outputs == kept:
        return state
    return [*state, *_stacked(steps, lambda: body(px.constant(0, np.int64), going, *state)[1 + kept :])]


@lowering("Scan", 9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    def in_direction(x: Tensor, directions: Sequence[int], i: int) -> Tensor:
        return x[::-1] if directions and directions[i] else x

    kept = len(inputs) - num_scan_inputs
    state, steps = list(inputs[:kept]), []
    sequences = [
        in_direction(
            px.move_axis(x, scan_input_axes[i] if scan_input_axes else 0, 0), scan_input_directions, i
        )
        for i, x in enumerate(inputs[kept:])
    ]
    check_steps(sequences[0].shape[0])
    for step in range(sequences[0].shape[0]):
        results = body(*state, *(x[step] for x in sequences))
        state = [_folded(x) for x in results[:kept]]
        steps.append(results[kept:])
    stacked = _stacked(
        steps, lambda: body(*state, *(px.full(x.shape[1:], 0, x.dtype) for x in sequences))[kept:]
    )
    return state + [
        px.move_axis(
            in_direction(x, scan_output_directions, i), 0, scan_output_axes[i] if scan_output_axes else 0
        )
        for i, x in enumerate(stacked)
    ]
