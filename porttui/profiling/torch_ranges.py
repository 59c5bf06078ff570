"""Run the PyTorch side with a range round each op."""

from collections.abc import Callable
from typing import Any

import torch
from torch.export.passes import move_to_device_pass

from porttui.errors import root_cause
from porttui.graph.model import Model
from porttui.graph.nodes import op_name, origin
from porttui.importing import load_model
from porttui.importing.origins import FX_NODE_KEY
from porttui.profiling.marks import Marks
from porttui.project import Project
from porttui.reference.fallback import GraphRunner
from porttui.reference.programs import Program

Run = Callable[[], object]
OURS = "porttui's node-by-node version"


def node_by_node(project: Project, inputs: list[Any], marks: Marks | None) -> tuple[Run, Run | None]:
    """The imported graph on our PyTorch functions: plain, and with ranges."""
    model = load_model(project)
    graph, runner = model.graph, GraphRunner(model.graph, model, project.device)
    if marks is None:
        return lambda: runner(inputs), None
    names = [marks.unit(f"{op_name(n)} {origin(n).module}", "op", [n.name or ""]) for n in graph]

    def traced() -> None:
        steps = runner.steps(dict(zip(graph.inputs, inputs, strict=True)))
        for name in names:
            marks.switch(name)
            next(steps)

    return lambda: runner(inputs), traced


def op_by_op(project: Project, program: Program, inputs: list[Any], marks: Marks) -> tuple[Run, str]:
    """A run of a PyTorch program with ranges, and what it is a run of."""
    try:
        return _exported(program, load_model(project), inputs, marks), "the program's own ops, exported"
    except Exception as error:  # torch.export raises many kinds.
        marks.leave()
        _, traced = node_by_node(project, inputs, marks)
        assert traced is not None
        return traced, f"{OURS}, as the program's own ops cannot be matched ({root_cause(error, 100)})"


def _exported(program: Program, model: Model, inputs: list[Any], marks: Marks) -> Run:
    """Export the program as the import did, so that each of our nodes names the op that it came from."""
    from porttui.importing.translating import capture

    exported = capture(program, [torch.zeros_like(tensor) for tensor in inputs])
    if inputs and inputs[0].device.type != "cpu":
        exported = move_to_device_pass(exported, inputs[0].device)
    module = exported.graph_module
    calls = {call.name: call for call in module.graph.nodes if call.op == "call_function"}
    ours: dict[str, list[str]] = {}
    for node in model.nodes:
        call = calls.get(node.metadata_props.get(FX_NODE_KEY, ""))
        if call is None or (isinstance(call.target, torch._ops.OpOverload) and _differ(call, node)):
            raise LookupError(f"{op_name(node)} has no op in it")
        ours.setdefault(call.name, []).append(node.name or "")

    def switch(name: bytes) -> None:
        marks.switch(name)

    for call in calls.values():
        if call.name in ours or isinstance(call.target, torch._ops.OpOverload):  # Not tuple indexing.
            title = str(getattr(call.target, "__name__", call.target)).removesuffix(".default")
            with module.graph.inserting_before(call):
                module.graph.call_function(switch, (marks.unit(title, "op", ours.get(call.name, [])),))
    module.recompile()
    args, kwargs = program.arguments(*inputs) if program.exported else (tuple(inputs), {})
    flat = exported._graph_module_flat_inputs(args, kwargs)
    module.forward(*flat)
    marks.leave()
    return lambda: module.forward(*flat)


def _differ(call: Any, node: Any) -> bool:
    return origin(node).torch_op not in ("", str(call.target))
