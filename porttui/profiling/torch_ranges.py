"""Run the PyTorch side with a range round each op."""

from typing import Any

import torch
from torch.export.passes import move_to_device_pass

from porttui.compat.pytorch import OpOverload, graph_inputs
from porttui.errors import root_cause
from porttui.graph.model import Model
from porttui.graph.nodes import op_name, origin
from porttui.importing import load_model
from porttui.importing.origins import FX_NODE_KEY
from porttui.profiling.marks import Marks
from porttui.profiling.side import Run
from porttui.project import Project
from porttui.reference.fallback import GraphRunner
from porttui.reference.flat import FlatModule

OURS = "porttui's node-by-node version"
_TAG = "porttui.written"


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


def op_by_op(project: Project, program: FlatModule, inputs: list[Any], marks: Marks) -> tuple[Run, str]:
    """A run of a PyTorch program with ranges, and what it is a run of."""
    try:
        return _exported(program, load_model(project), inputs, marks), "the program's own ops, exported"
    except Exception as error:  # torch.export raises many kinds.
        marks.leave()
        _, traced = node_by_node(project, inputs, marks)
        assert traced is not None
        return traced, f"{OURS}, as the program's own ops cannot be matched ({root_cause(error, 100)})"


def _calls(exported: Any) -> dict[str, Any]:
    return {call.name: call for call in exported.graph.nodes if call.op == "call_function"}


def _matched(program: FlatModule, model: Model, inputs: list[Any]) -> tuple[Any, dict[str, list[str]]]:
    """The program as a graph of the ops that it calls, and for each of those the nodes that it became.

    It is exported again as the import did. Our nodes name ops of the decomposed graph, which are not what
    PyTorch runs, so a tag leads from those back to the program's own.
    """
    from porttui.importing.translating import as_written, decomposed

    if model.path.is_recorded:
        raise LookupError("it was imported by running it")
    written = as_written(program, [torch.zeros_like(tensor) for tensor in inputs])
    for call in _calls(written).values():
        call.meta["custom"] = {**call.meta.get("custom", {}), _TAG: call.name}
    prepared = decomposed(written)
    # A block such as `with torch.no_grad()` hides its ops until it is decomposed.
    has_blocks = any(name.startswith("submod") for name, _ in written.graph_module.named_children())
    calls = _calls(prepared)
    ours: dict[str, list[str]] = {}
    for node in model.nodes:
        call = calls.get(node.metadata_props.get(FX_NODE_KEY, ""))
        if call is None or (_is_op(call) and origin(node).torch_op not in ("", str(call.target))):
            raise LookupError(f"{op_name(node)} has no op in it")
        source = call.name if has_blocks else call.meta.get("custom", {}).get(_TAG, "")
        ours.setdefault(source, []).append(node.name or "")
    return prepared if has_blocks else written, ours


def _is_op(call: Any) -> bool:
    return isinstance(call.target, OpOverload)


def _exported(program: FlatModule, model: Model, inputs: list[Any], marks: Marks) -> Run:
    exported, ours = _matched(program, model, inputs)
    if inputs and inputs[0].device.type != "cpu":
        exported = move_to_device_pass(exported, inputs[0].device)
    module = exported.graph_module

    def switch(name: bytes) -> None:
        marks.switch(name)

    for call in _calls(exported).values():
        title = str(getattr(call.target, "__name__", call.target)).partition(".")[0]
        if title == "_assert_tensor_metadata" and not call.users:  # The export's own check.
            module.graph.erase_node(call)
        elif call.name in ours or _is_op(call):
            with module.graph.inserting_before(call):
                module.graph.call_function(switch, (marks.unit(title, "op", ours.get(call.name, [])),))
    module.recompile()
    args, kwargs = program.arguments(program.values(inputs)) if program.exported else (tuple(inputs), {})
    flat = graph_inputs(exported, args, kwargs)
    module.forward(*flat)
    marks.leave()
    return lambda: module.forward(*flat)
