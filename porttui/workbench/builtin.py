"""Test porttui's own lowering of an op, on the tensors that each of its nodes really sees."""

import contextlib
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from porttui import prims as px
from porttui import progress
from porttui.checking.compare import Comparison, compare
from porttui.compiling import CompileError, MaxEvaluator, build, prepare
from porttui.compiling.buffers import to_array, to_buffer
from porttui.errors import PorttuiError
from porttui.extensions.verdicts import Verdict
from porttui.graph.nodes import op_name, operands
from porttui.planning.checks import Check, record
from porttui.planning.placement import stand_in
from porttui.planning.port import Port
from porttui.prims.evaluation import evaluating
from porttui.prims.executable import KernelError
from porttui.reference.custom_ops import register
from porttui.reference.tensors import to_numpy
from porttui.reference.walk import activations
from porttui.text import plural
from porttui.tracing import weight


def test_builtin(port: Port, nodes: Sequence[ir.Node]) -> list[dict[str, Any]]:
    """A verdict for each op type among `nodes`. Each node's check is recorded."""
    on_max = [node for node in nodes if port.plan[node].on_max]
    if not on_max:
        op, reason = op_name(nodes[0]), port.plan[nodes[0]].reason
        hint = (
            f"`porttui use {op} auto` unpins it."
            if port.plan[nodes[0]].pinned_by
            else f"Run: porttui scaffold {op}"
        )
        raise PorttuiError(f"{op} does not run on MAX, so there is nothing to test: {reason}.", hint)
    if len(on_max) < len(nodes):
        progress.notice(f"{plural(len(nodes) - len(on_max), 'node')} on the fallback cannot be tested.")
    _compile(port, on_max)
    register(port.project)
    pending, found = set(on_max), dict[ir.Node, Comparison]()
    with torch.no_grad():
        for node, inputs, outputs in activations(port.model, port.model.inputs, port.project.device):
            if node in pending:
                progress.step("testing the built-in lowering", len(found), len(on_max))
                progress.if_killed(
                    f"MAX crashed in {node.name}", f"`porttui use {op_name(node)} torch` avoids it."
                )
                found[node] = _compare(port, node, inputs, outputs)
                if len(found) == len(pending):
                    break
    progress.if_killed(None)
    record(
        port,
        {
            node: Check("pass" if c.match else "fail", _words(c), "test", c.as_json())
            for node, c in found.items()
        },
    )
    ops = dict.fromkeys(map(op_name, found))
    return [_verdict(op, {node: c for node, c in found.items() if op_name(node) == op}) for op in ops]


def _compile(port: Port, nodes: Sequence[ir.Node]) -> None:
    """All in one go. What fails here is reported when its node is run."""
    executables = []
    for node in nodes:
        with contextlib.suppress(px.Declined, px.NeedsData):
            inputs = [None if value is None else stand_in(value) for value in operands(node)]
            outputs = [y for y in port.plan[node].lower(node, inputs, port.model.opset) if y is not None]
            given = [x for x in inputs if x is not None and x.op == "input"]
            executables.append(build(given, outputs, port.project.device))
    with contextlib.suppress(CompileError):
        prepare(executables)


def _compare(port: Port, node: ir.Node, given: Sequence[Any], expected: Sequence[Any]) -> Comparison:
    """For the output that is furthest off."""
    inputs: list[px.Tensor | None] = []
    for value, tensor in zip(operands(node), given, strict=True):
        if value is None or value.const_value is not None:
            inputs.append(None if value is None else weight(value))
        else:
            array = to_numpy(tensor)
            inputs.append(px.placeholder(array.dtype, array.shape, to_buffer(array, port.project.device)))
    evaluator = MaxEvaluator(port.project.device)
    try:
        with evaluating(evaluator):
            outputs = [y for y in port.plan[node].lower(node, inputs, port.model.opset) if y is not None]
        computed = evaluator.compute(outputs)
    except (px.Declined, CompileError, KernelError) as error:
        return Comparison(False, getattr(error, "message", str(error)), 0.0)
    pairs = zip(computed, (y for y in expected if y is not None), strict=True)
    return _worst(
        [compare(to_array(y.data), to_numpy(wanted), port.tolerance_of(node)) for y, wanted in pairs]
    )


def _worst(comparisons: Sequence[Comparison]) -> Comparison:
    return max(comparisons, key=lambda comparison: (not comparison.match, comparison.error or 0.0))


def _words(comparison: Comparison) -> str:
    if not comparison.match:
        return comparison.note
    return f"matches PyTorch within {comparison.error or 0:.1e} (limit {comparison.limit:.0e})"


def _verdict(op: str, found: dict[ir.Node, Comparison]) -> dict[str, Any]:
    worst = _worst(list(found.values()))
    node = next(node for node, comparison in found.items() if comparison is worst)
    verdict = Verdict(worst.match, stage="graph", cases=len(found), error=worst.error, limit=worst.limit)
    if worst.match:
        verdict.detail = f"the built-in lowering {_words(worst)} on {plural(len(found), 'node')}"
    else:
        verdict.reason, verdict.detail = (
            "values",
            f"the built-in lowering is wrong in {node.name}: {worst.note}",
        )
        verdict.next_step = (
            f"Pin it with `porttui use {op} torch`, or write a kernel with `porttui scaffold {op}`."
        )
        if worst.worst_index is not None:
            verdict.worst = {
                "case": f"the real tensors of {node.name}",
                "output": "",
                "index": list(worst.worst_index),
            }
            verdict.worst |= {"actual": worst.worst_actual, "expected": worst.worst_expected}
    about = {"op": op, "kind": "builtin", "file": None, "line": None, "gpu": "", "unwritten": False}
    result = {
        **about,
        **vars(verdict),
        "check": "pass" if worst.match else "fail",
        "final": True,
        "cached": False,
    }
    progress.emit("verdict", **result)
    return result
