"""Run one node without MAX: on PyTorch where we can do so exactly, else on onnxruntime."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from porttui.compat.pytorch import pytree
from porttui.errors import PorttuiError, root_cause
from porttui.graph.model import Model
from porttui.graph.nodes import (
    FUSED_DOMAIN,
    TORCH_DOMAIN,
    cited,
    describe,
    operands,
    subgraphs,
    used_values,
)
from porttui.graph.signature import ARGUMENTS_KEY
from porttui.lifetimes import freed_after
from porttui.reference import torch_ops
from porttui.reference.coverage import Engine, engine_for, runs_its_subgraphs
from porttui.reference.custom_ops import torch_op
from porttui.reference.tensors import to_numpy, to_torch, torch_device

# Tensors; None for an input or output that is left out, and a list for an ONNX sequence.
Tensors = list[Any]


@dataclass(frozen=True)
class Fallback:
    """Called with one tensor for each of `operands(node)`; returns one for each output."""

    node: ir.Node
    engine: Engine
    function: Callable[..., Any]

    def __call__(self, *tensors: Any) -> Tensors:
        try:
            result = self.function(*tensors)
        except (PorttuiError, MemoryError):
            raise
        except Exception as error:
            hint = "Check that the inputs have values that the model accepts."
            message = f"{cited(self.node)} failed in {self.engine}: {root_cause(error)}"
            raise PorttuiError(message, hint, node=self.node.name) from None
        outputs = self.node.outputs
        if isinstance(result, torch.Tensor):
            return [result] + [None] * (len(outputs) - 1)
        return [tensor if value.name else None for value, tensor in zip(outputs, result, strict=False)]


# Runs one node of a graph.
Call = Callable[[Fallback, Tensors], Tensors]


def fallback_for(node: ir.Node, model: Model, device: str | torch.device) -> Fallback:
    target = torch_device(device)
    engine = engine_for(node, model.opset)
    if node.domain == TORCH_DOMAIN:
        function = _torch_op(node, model, target)
    elif runs_its_subgraphs(node):
        function = _with_subgraphs(node, model, target)
    elif engine == "torch":
        function = torch_ops.bind(node, model.opset, target)
    else:
        function = _onnxruntime_op(node, model, target)
    return Fallback(node, engine, function)


class GraphRunner:
    """Runs a graph node by node, and frees each value after its last use."""

    def __init__(
        self,
        graph: ir.Graph | ir.GraphView,
        model: Model,
        device: str | torch.device,
        call: Call | None = None,
    ) -> None:
        self.graph, self.model, self.device, self._call = graph, model, torch_device(device), call
        self._reads = {node: operands(node) for node in graph}
        self._freed = freed_after(((*n.outputs, *self._reads[n]) for n in graph), kept=graph.outputs)
        self._fallbacks: dict[ir.Node, Fallback] = {}
        self._constants: dict[ir.Value, torch.Tensor] = {}

    def __call__(self, inputs: Sequence[Any], captured: Mapping[Any, Any] | None = None) -> Tensors:
        values = {**(captured or {}), **dict(zip(self.graph.inputs, inputs, strict=True))}
        for _ in self.steps(values):
            pass
        return [self._read(value, values) for value in self.graph.outputs]

    def steps(self, values: dict[Any, Any]) -> Iterator[tuple[ir.Node, Tensors, Tensors]]:
        """`values` starts with the graph's inputs, and ends with its outputs."""
        for (node, reads), freed in zip(self._reads.items(), self._freed, strict=True):
            if node not in self._fallbacks:
                self._fallbacks[node] = fallback_for(node, self.model, self.device)
            inputs = [self._read(value, values) for value in reads]
            fallback = self._fallbacks[node]
            outputs = self._call(fallback, inputs) if self._call else fallback(*inputs)
            values.update(zip(node.outputs, outputs, strict=True))
            for value in freed:
                values.pop(value, None)
            yield node, inputs, outputs

    def _read(self, value: ir.Value | None, values: dict[Any, Any]) -> Any:
        if value is None or value in values or value.const_value is None:
            return values.get(value)
        if value not in self._constants:
            self._constants[value] = to_torch(value.const_value.numpy()).to(self.device)
        return self._constants[value]


def _with_subgraphs(node: ir.Node, model: Model, device: torch.device) -> Callable[..., Tensors]:
    reads, count = operands(node), len(node.inputs)
    runners = {
        a.name: GraphRunner(a.value, model, device)
        for a in node.attributes.values()
        if a.value in subgraphs(node)
    }

    def run(*tensors: Any) -> Tensors:
        captured = dict(zip(reads, tensors, strict=True))
        if node.domain == FUSED_DOMAIN:
            return runners["body"](tensors[:count], captured)
        if node.op_type == "If":
            return runners["then_branch" if tensors[0] else "else_branch"]([], captured)
        return _loop(runners["body"], captured, *tensors[:count], *[None] * (2 - count))

    return run


def _loop(
    body: GraphRunner, captured: Mapping[Any, Any], limit: Any, condition: Any, *carried: Any
) -> Tensors:
    state, rounds = list(carried), list[Tensors]()
    going = torch.tensor(True, device=body.device) if condition is None else condition
    while (limit is None or len(rounds) < int(limit)) and going:
        going, *results = body([torch.tensor(len(rounds), device=body.device), going, *state], captured)
        state = results[: len(carried)]
        rounds.append(results[len(carried) :])
    if rounds:
        return state + [torch.stack(scanned) for scanned in zip(*rounds, strict=True)]
    for value in body.graph.outputs[1 + len(carried) :]:
        shape = [dim if isinstance(dim, int) else 0 for dim in value.shape or ()]
        dtype = torch_ops.dtype_for(value.dtype or ir.DataType.FLOAT)
        state.append(torch.empty((0, *shape), dtype=dtype, device=body.device))
    return state


def _torch_op(node: ir.Node, model: Model, device: torch.device) -> Callable[..., Tensors]:
    op = torch_op(node, model)
    listed = json.loads(node.metadata_props[ARGUMENTS_KEY])
    fixed = {a["name"]: _torch_value(a, device) for a in listed if not a["inputs"]}
    flowing = [argument for argument in listed if argument["inputs"]]

    def run(*tensors: Any) -> Tensors:
        given = dict(fixed)
        for argument in flowing:
            items = [_torch_input(tensors[index], argument["type"]) for index in argument["inputs"]]
            given[argument["name"]] = items if argument["kind"] == "variadic" else items[0]
        result = op(**given)
        return [_onnx_output(item, device) for item in pytree.tree_leaves(result)]

    return run


def _torch_value(argument: dict[str, Any], device: torch.device) -> Any:
    if argument["type"] == "enum":
        return getattr(torch, argument["value"])
    if argument["type"] == "complex":
        return complex(*argument["value"])
    if argument["kind"] == "variadic":
        return []
    return device if argument["type"] == "device" else argument["value"]


def _torch_input(tensor: Any, kind: str) -> Any:
    if tensor is None or not kind:
        return tensor
    return torch.view_as_complex(tensor.contiguous()) if kind == "complex" else tensor.item()


def _onnx_output(item: Any, device: torch.device) -> torch.Tensor | None:
    """The graph holds a complex tensor as a real one with a last axis of two."""
    if not isinstance(item, torch.Tensor):
        return None if item is None else torch.tensor(item, device=device)
    return torch.view_as_real(item.resolve_conj()) if item.is_complex() else item


def _onnxruntime_op(node: ir.Node, model: Model, device: torch.device) -> Callable[..., Tensors]:
    from porttui.reference.runtime import node_runner

    try:
        runner = node_runner(node, model.onnx.opset_imports)
    except Exception as error:
        inputs = ", ".join(describe(value) for value in node.inputs if value is not None)
        raise PorttuiError(
            f"Neither PyTorch nor onnxruntime can run {cited(node)} on ({inputs}): {root_cause(error)}",
            "Export the model again with standard ONNX ops, or import the PyTorch model itself.",
            node=node.name,
        ) from None
    positions = [operands(node).index(value) for value in used_values(node)]
    convert = pytree.tree_map_only

    def run(*tensors: Any) -> Tensors:
        arrays = runner(convert(torch.Tensor, to_numpy, [tensors[position] for position in positions]))
        results = iter(convert(lambda a: hasattr(a, "dtype"), lambda a: to_torch(a).to(device), arrays))
        return [next(results) if value.name else None for value in node.outputs]

    return run
