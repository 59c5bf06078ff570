"""Find the ways to run each kind of node, and measure them on the tensors that it really sees."""

import statistics
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import onnx_ir as ir

from porttui import progress
from porttui.graph.nodes import describe, op_name
from porttui.planning.placement import signature
from porttui.planning.port import Port
from porttui.prims.buffers import to_buffer
from porttui.profiling.figures import speed_up
from porttui.records.tools import TunedOp
from porttui.running.steps import Segment, as_array
from porttui.runtime.compiler import CompileError, summarised
from porttui.runtime.executable import KernelError
from porttui.runtime.session import NeedsCublas
from porttui.sessions import session_for
from porttui.timer import round_medians
from porttui.verifying.bisecting import judged, reference_values

# The primitives for which a variant can matter.
_HAVE_VARIANTS = {"conv", "matmul", "layer_norm"}


@dataclass
class Contest:
    """Nodes of one signature. The first way is the one that they use now."""

    nodes: list[ir.Node]
    ways: dict[str, Segment]
    times: dict[str, float] = field(default_factory=dict)
    ruled_out: dict[str, str] = field(default_factory=dict)
    winner: str | None = None

    def result(self) -> TunedOp:
        node = self.nodes[0]
        inputs = ", ".join(describe(value) for value in node.inputs[:2] if value is not None)
        return TunedOp(op_name(node), inputs, len(self.nodes), self.times, self.ruled_out, self.winner)


def finished(run: Callable[..., Sequence[Any]], *inputs: object) -> None:
    as_array(run(*inputs)[0])  # Reading a result waits for the device.


def set_variant(port: Port, node: ir.Node, variant: str) -> None:
    port.plan[node] = replace(port.plan[node], variant=variant)


def contests(port: Port, nodes: Sequence[ir.Node], variants: Sequence[str]) -> list[Contest]:
    alike: dict[Hashable, list[ir.Node]] = {}
    for node in nodes:
        if port.is_static(node) and _HAVE_VARIANTS.intersection(port.plan[node].becomes):
            alike.setdefault((signature(node), port.plan[node].variant), []).append(node)
    found = (Contest(group, _ways(port, group[0], variants)) for group in alike.values())
    return [contest for contest in found if len(contest.ways) > 1]


def _ways(port: Port, node: ir.Node, variants: Sequence[str]) -> dict[str, Segment]:
    """Variants that give the same graph count once."""
    current = port.plan[node].variant
    distinct: dict[Hashable, tuple[str, Segment]] = {}
    for variant in dict.fromkeys([current, *variants]):
        set_variant(port, node, variant)
        segment = Segment(port, [node], "optimised")
        distinct.setdefault(tuple(segment.executable.schedule.programs()), (variant, segment))
    set_variant(port, node, current)
    return dict(distinct.values())


def hold(port: Port, contests: Sequence[Contest]) -> None:
    session_for(port.project.device).compile_ahead(
        way.executable for contest in contests for way in contest.ways.values()
    )
    for done, contest in enumerate(contests):
        progress.step("timing the ways to run each op", done, len(contests))
        _hold(port, contest)
        contest.ways.clear()  # Frees their weights.


def _hold(port: Port, contest: Contest) -> None:
    current, first = next(iter(contest.ways.items()))
    values = reference_values(port, port.model.inputs, (*first.inputs, *first.outputs))
    inputs = [to_buffer(values[value], port.project.device) for value in first.inputs]
    for name, way in contest.ways.items():
        try:
            way.prepare()
            results = way(*inputs)
        except (CompileError, KernelError) as error:
            contest.ruled_out[name] = summarised(str(error))
            continue
        except NeedsCublas as error:
            contest.ruled_out[name] = error.message
            continue
        if not (found := judged(port, way, values, results)).match:
            contest.ruled_out[name] = found.note
    right = {
        name: partial(finished, way, *inputs)
        for name, way in contest.ways.items()
        if name not in contest.ruled_out
    }
    rounds = round_medians(right)
    contest.times = {name: statistics.median(times) for name, times in rounds.items()}
    best = min(contest.times, key=contest.times.__getitem__, default=current)
    if best != current and (
        current not in rounds or speed_up(rounds[best], rounds[current]).verdict == "faster"
    ):
        contest.winner = best
