"""When every op is right alone and a segment is not, find the few nodes that go wrong together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from porttui import progress
from porttui.checking.compare import Comparison, judge, worst_of
from porttui.graph.model import Arrays
from porttui.graph.nodes import operands, used_values
from porttui.planning.port import Port
from porttui.reference.walk import activations
from porttui.reference.yardstick import Yardstick
from porttui.running.steps import Segment, as_array
from porttui.runtime.compiler import CompileError, summarised
from porttui.runtime.executable import KernelError
from porttui.sessions import session_for
from porttui.text import plural

Run = list[ir.Node]
# Cuts tried in one round. They share a compile, whose fixed cost is most of a round's.
_CUTS = 3
_LONGEST_RUN_TO_THIN = 12


def segment_of(port: Port, nodes: Run, mode: str) -> Segment:
    """Only the values that the rest of the model reads are outputs, so the others fuse as they do there."""
    inside = set(nodes)
    needed = {value for node in port.plan if node not in inside for value in used_values(node)}
    return Segment(port, nodes, mode, lambda value: value in needed or value.is_graph_output())


def reference_values(port: Port, inputs: Arrays, values: Iterable[ir.Value]) -> dict[ir.Value, Any]:
    """These values on the PyTorch side. Nothing else is kept."""
    missing, found = set(values), {}
    for node, taken, given in activations(port.model, inputs, port.project.device):
        for value, tensor in zip((*operands(node), *node.outputs), (*taken, *given), strict=False):
            if value in missing:
                found[value] = as_array(tensor)
                missing.remove(value)
        if not missing:
            break
    return found


def judged(
    port: Port, segment: Segment, values: Mapping[ir.Value, Any], results: Sequence[Any]
) -> Comparison:
    """The worst of its results, given the `reference_values` of its inputs and outputs."""
    part = ir.GraphView(segment.inputs, segment.outputs, nodes=segment.nodes)
    inputs, expected = ([values[value] for value in side] for side in (segment.inputs, segment.outputs))
    yardstick = Yardstick(port.model, port.project.device, part, inputs, expected)
    tolerances = [port.tolerance_of(value.producer() or segment.nodes[-1]) for value in segment.outputs]
    return worst_of(judge(list(map(as_array, results)), expected, tolerances, yardstick.measurements()))


@dataclass
class Bisection:
    port: Port
    inputs: Arrays
    mode: str

    def smallest_failure(self) -> tuple[Run, str] | None:
        """The nodes, and what goes wrong. None if each segment is right on the reference's inputs."""
        stages = [nodes for nodes in self.port.stages() if self.port.is_static(nodes[0])]
        if (failure := self._first_failure(stages)) is None:
            return None
        for keeps_start in (True, False):
            longest_right = 0
            while len(run := failure[0]) - longest_right > 1:
                gap = len(run) - longest_right
                lengths = sorted(
                    {longest_right + max(gap * k // (_CUTS + 1), 1) for k in range(1, _CUTS + 1)}
                )
                failure = (
                    self._first_failure([run[:n] if keeps_start else run[-n:] for n in lengths]) or failure
                )
                longest_right = max((n for n in lengths if n < len(failure[0])), default=longest_right)
        # Nodes of other branches may still lie between the ones that matter.
        while 2 < len(run := failure[0]) <= _LONGEST_RUN_TO_THIN:
            if (
                thinner := self._first_failure([run[:i] + run[i + 1 :] for i in range(1, len(run) - 1)])
            ) is None:
                break
            failure = thinner
        return failure

    def _first_failure(self, runs: Sequence[Run]) -> tuple[Run, str] | None:
        progress.step(f"bisecting {plural(max(map(len, runs), default=0), 'node')}")
        segments = [segment_of(self.port, run, self.mode) for run in runs]
        session_for(self.port.project.device).compile_ahead(segment.executable for segment in segments)
        while segments:  # Popped, so that only one has its weights loaded.
            segment = segments.pop(0)
            if fault := self._fault(segment):
                return segment.nodes, fault
        return None

    def _fault(self, segment: Segment) -> str | None:
        values = reference_values(self.port, self.inputs, (*segment.inputs, *segment.outputs))
        try:
            segment.prepare()
            results = segment(*(values[value] for value in segment.inputs))
        except CompileError as error:
            return f"MAX cannot compile them together: {summarised(error.cause)}"
        except KernelError as error:
            return f"together they fail while running: {error}"
        if not segment.outputs or (found := judged(self.port, segment, values, results)).match:
            return None
        return f"together they give a wrong result: {found.note}"
