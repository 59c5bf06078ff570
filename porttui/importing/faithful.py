"""Check an import against the original program, and find the ops that the exporter got wrong."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir
import torch

from porttui.compat.pytorch import OpOverload
from porttui.errors import PorttuiError
from porttui.graph.model import Arrays, Model
from porttui.importing.limits import MAX_KEPT_ROUNDS
from porttui.importing.origins import FX_NODE_KEY
from porttui.importing.translating import producer_of
from porttui.reference import walk
from porttui.reference.structure import as_real
from porttui.reference.tensors import to_numpy
from porttui.reference.yardstick import Yardstick

# Builds the graph with the given FX nodes kept as torch ops, and the given FX values as its outputs.
Build = Callable[[Mapping[str, str], Sequence[str] | None], ir.Model]


def difference(model: Model, inputs: Arrays, expected: Arrays) -> tuple[str, str] | None:
    """The first output that differs, and how; or the FX node that cannot run at all, and why."""
    try:
        actual = list(walk.outputs(model, inputs).values())
    except PorttuiError as error:
        failed = [node for node in model.graph if node.name == error.details.get("node")]
        return failed[0].metadata_props.get(FX_NODE_KEY, "") if failed else "", error.message
    yardstick = Yardstick(model, "cpu", model.graph, list(inputs.values()), actual)
    yardstick.take_reference(list(expected.values()))
    results = yardstick.judge(actual)
    return next(((name, c.note) for name, c in zip(expected, results, strict=True) if c.differs), None)


def find_wrong_ops(
    model: Model, exported: Any, inputs: Sequence[torch.Tensor], build: Build, known: Mapping[str, str]
) -> dict[str, str]:
    """FX nodes to keep as torch ops, with the reason. Holds every activation, so it is for the rare case."""
    nodes = {node.name: node for node in exported.graph.nodes}
    expected = _activations(exported, inputs)
    kept, confirmed = dict(known), dict(known)
    for _ in range(MAX_KEPT_ROUNDS + 1):
        found = difference(
            replace(model, onnx=build(kept, list(expected)), output_names=list(expected)),
            model.inputs,
            expected,
        )
        culprit = producer_of(nodes[found[0]]) if found and found[0] in nodes else None
        if culprit is not None and culprit.name in kept:
            break  # It is off in PyTorch too: rounding that has built up, not a wrong op.
        confirmed = dict(kept)
        if found is None or culprit is None or not isinstance(culprit.target, OpOverload):
            break
        reason = f"its ONNX translation differs from PyTorch ({found[1]})"
        kept |= {name: reason for name, node in nodes.items() if _call(node) == _call(culprit)}
    return confirmed


def _call(node: Any) -> Any:
    """The op, its settings and its inputs' types: what a wrong translation depends on."""
    return node.target, torch.fx.node.map_arg(
        (node.args, node.kwargs), lambda n: getattr(n.meta.get("val"), "dtype", None)
    )


def _activations(exported: Any, inputs: Sequence[torch.Tensor]) -> Arrays:
    given, state = iter(inputs), {**exported.state_dict, **exported.constants}
    arguments = [
        state[spec.target] if spec.target else spec.arg.value if hasattr(spec.arg, "value") else next(given)
        for spec in exported.graph_signature.input_specs
    ]
    interpreter = torch.fx.Interpreter(exported.graph_module, garbage_collect_values=False)
    interpreter.run(*arguments, enable_io_processing=False)
    return {
        node.name: to_numpy(as_real(value))
        for node, value in interpreter.env.items()
        if node.op == "call_function"
        and isinstance(value, torch.Tensor)
        and node.users
        and "empty" not in node.name
    }
