"""PyTorch as a side: the original program, or for an ONNX file our own node-by-node version."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from porttui.errors import PorttuiError, root_cause
from porttui.graph.model import Model
from porttui.graph.nodes import op_name, origin
from porttui.importing import load_model
from porttui.importing.origins import FX_NODE_KEY
from porttui.profiling.marks import Marks
from porttui.profiling.side import Json, Side
from porttui.project import load_project
from porttui.reference.fallback import GraphRunner
from porttui.reference.original import load_original
from porttui.reference.tensors import to_torch, torch_device

Run = Callable[[], object]
_OURS = "porttui's node-by-node PyTorch version"


def load(request: Json, marks: Marks | None) -> Side:
    project = load_project(Path(request["folder"]))
    model, device = load_model(project), torch_device(project.device)
    torch.set_num_threads(request["threads"])
    torch.set_grad_enabled(False)
    inputs = [to_torch(array).to(device, copy=True) for array in model.inputs.values()]

    def finished(run: Run) -> Run:
        return run if device.type == "cpu" else lambda: (run(), torch.cuda.synchronize(device))  # type: ignore[func-returns-value]

    if model.kind == "onnx":
        if request["kind"] == "compile":
            raise PorttuiError("an ONNX file has no PyTorch program to compile")
        runner = GraphRunner(model.graph, model, device)
        traced = marks and finished(_by_node(runner, inputs, marks))
        return Side(f"PyTorch ({_OURS})", finished(lambda: runner(inputs)), traced, {"rows_from": _OURS})

    program = load_original(project, model).module
    args, kwargs = program.arguments(*inputs)
    if request["kind"] == "compile":
        if model.kind == "torchscript":
            raise PorttuiError("torch.compile does not take TorchScript")
        compiled, started = torch.compile(program.net), time.monotonic()
        compiled(*args, **kwargs)
        facts: Json = {"compile_seconds": round(time.monotonic() - started, 1)}
        return Side("torch.compile", finished(lambda: compiled(*args, **kwargs)), facts=facts)
    side = Side("PyTorch", finished(lambda: program.net(*args, **kwargs)))
    if marks:
        try:
            by_op, source = _by_exported_op(program, model, inputs, marks), "the exported program"
        except Exception as error:  # torch.export raises many kinds.
            marks.leave()
            by_op = _by_node(GraphRunner(model.graph, model, device), inputs, marks)
            source = f"{_OURS}, as the program's own ops cannot be matched ({root_cause(error, 100)})"
        side.traced, side.facts = finished(by_op), {"rows_from": source}
    return side


def _by_node(runner: GraphRunner, inputs: list[Any], marks: Marks) -> Run:
    graph = runner.graph
    names = [marks.unit(f"{op_name(n)} {origin(n).module}", "op", [n.name or ""]) for n in graph]

    def run() -> None:
        steps = runner.steps(dict(zip(graph.inputs, inputs, strict=True)))
        for name in names:
            marks.switch(name)
            next(steps)

    return run


def _by_exported_op(program: Any, model: Model, inputs: list[Any], marks: Marks) -> Run:
    """Export the program as the import did, so that each of our nodes names the op that it came from."""
    from torch.export.passes import move_to_device_pass

    from porttui.importing.translating import capture

    exported = capture(program, [torch.zeros_like(tensor) for tensor in inputs])
    if inputs[0].device.type != "cpu":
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
        name = marks.unit(str(getattr(call.target, "__name__", call.target)), "op", ours.get(call.name, []))
        with module.graph.inserting_before(call):
            module.graph.call_function(switch, (name,))
    module.recompile()
    args, kwargs = program.arguments(*inputs) if program.exported else (tuple(inputs), {})
    flat = exported._graph_module_flat_inputs(args, kwargs)
    module.forward(*flat)
    marks.leave()
    return lambda: module.forward(*flat)


def _differ(call: Any, node: Any) -> bool:
    return origin(node).torch_op not in ("", str(call.target))
