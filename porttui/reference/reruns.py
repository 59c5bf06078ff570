"""Run nodes on the fallback in ways that are all as right as the plain one, to see how their results move."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from porttui.checking.blocks import Array
from porttui.checking.limits import TOLERANCES
from porttui.checking.noise import looks_exact, rounded_anew
from porttui.errors import PorttuiError
from porttui.graph.model import Model
from porttui.graph.nodes import (
    FUSED_DOMAIN,
    TORCH_DOMAIN,
    attributes,
    draws_freely,
    dtype_of,
    operands,
    subgraphs,
)
from porttui.prims.tensor import is_float
from porttui.reference.custom_ops import torch_op
from porttui.reference.fallback import Call, Fallback, GraphRunner, Tensors, fallback_for
from porttui.reference.tensors import to_numpy, to_torch, torch_device, torch_dtype

_STEP_FUNCTIONS = ("Floor", "Ceil", "Round", "Sign", "Hardmax", "Mod", "ThresholdedRelu", "If", "Loop")
_ORDERING = ("TopK", "ArgMax", "ArgMin", "Hardmax")
_COMPARING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_GATED = ("GRU", "LSTM", "RNN")
_SAME_GATES = 1e-5
# As shares of the limit. The small ones tip so few ties that what follows from each can be told apart.
_PUSHES = (1, 1 / 16, 1 / 256)
# PyTorch's float64 convolution unfolds its input, which past this size takes gigabytes.
_LARGEST_WIDENED = 2**23


def is_random(node: ir.Node, model: Model) -> bool:
    """Whether it draws numbers that another run cannot be given too."""
    if node.domain == TORCH_DOMAIN:
        return torch.Tag.nondeterministic_seeded in torch_op(node, model).tags
    is_training = node.op_type == "Dropout" and len(node.inputs) > 2
    inner = (n for graph in subgraphs(node) for n in graph)
    return draws_freely(node) or is_training or any(is_random(n, model) for n in inner)


def is_discontinuous(node: ir.Node) -> bool:
    """Whether the last bit of a float input can change its result by a whole step."""
    takes, gives = ([dtype_of(v) for v in values if v is not None] for values in (node.inputs, node.outputs))
    to_integers = any(d and is_float(d) for d in takes) and any(d and not is_float(d) for d in gives)
    return to_integers or node.op_type in _STEP_FUNCTIONS


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.itemsize > 1


class Reruns:
    """A node takes an array for each of its operands, and a graph one for each of its inputs."""

    def __init__(self, model: Model, device: str, part: ir.Graph | ir.GraphView | ir.Node) -> None:
        self._model, self._device, self._part = model, torch_device(device), part

    def _nodes(self) -> Iterator[ir.Node]:
        for node in [self._part] if isinstance(self._part, ir.Node) else self._part:
            yield from subgraphs(node)[0] if node.domain == FUSED_DOMAIN else [node]

    def is_random(self) -> bool:
        return any(is_random(node, self._model) for node in self._nodes())

    def plain(self, inputs: Sequence[Any]) -> list[Array]:
        return self._run(inputs, lambda fallback, tensors: fallback(*tensors))

    def wide(self, inputs: Sequence[Any]) -> list[Array]:
        """In float64, wherever the op has it."""
        return self._run(inputs, _widely)

    def rounded_anew(self, inputs: Sequence[Any], seed: int) -> list[Array]:
        def anew(y: Any) -> Any:
            return to_torch(rounded_anew(to_numpy(y), seed)).to(y.device) if _is_float(y) else y

        # The inputs too, or a copy of one would no longer equal it.
        given = inputs if isinstance(self._part, ir.Node) else [rounded_anew(x, seed) for x in inputs]
        return self._run(given, lambda fallback, tensors: list(map(anew, fallback(*tensors))))

    def tipped(self, inputs: Sequence[Any]) -> list[list[Array]]:
        """With the ties, and all that is within the limit of one, decided each way."""
        if not any(map(is_discontinuous, self._nodes())):
            return []
        found = []
        for push in (0, *_PUSHES, *(-push for push in _PUSHES)):
            with suppress(PorttuiError):  # Such as an index that is tipped out of range.
                found.append(self._run(inputs, partial(_tipped, push, self._part)))
        return found

    def _run(self, inputs: Sequence[Any], call: Call) -> list[Array]:
        def through_fusions(fallback: Fallback, tensors: Tensors) -> Tensors:
            node = fallback.node
            if node.domain != FUSED_DOMAIN:
                return call(fallback, tensors)
            runner = GraphRunner(subgraphs(node)[0], self._model, self._device, call)
            return runner(tensors[: len(node.inputs)], dict(zip(operands(node), tensors, strict=True)))

        part = self._part
        tensors = [to_torch(x).to(self._device) if hasattr(x, "dtype") else x for x in inputs]
        with torch.no_grad():
            if isinstance(part, ir.Node):
                results = through_fusions(fallback_for(part, self._model, self._device), tensors)
            else:
                results = GraphRunner(part, self._model, self._device, through_fusions)(tensors)
        return [to_numpy(_as_declared(v, y)) for v, y in zip(part.outputs, results, strict=False) if v.name]


def _as_declared(value: ir.Value | None, tensor: Any) -> Any:
    dtype = None if value is None else dtype_of(value)
    return tensor.to(torch_dtype(dtype)) if dtype is not None and _is_float(tensor) else tensor


def _widely(fallback: Fallback, tensors: Tensors) -> Tensors:
    node, floats = fallback.node, list(filter(_is_float, tensors))
    if node.op_type == "Cast" and floats and getattr(dtype_of(node.outputs[0]), "name", "") in TOLERANCES:
        return tensors
    dtype = torch.float32 if any(x.numel() > _LARGEST_WIDENED for x in floats) else torch.float64
    if fallback.engine == "torch":
        with suppress(PorttuiError):
            return fallback(*(x.to(dtype) if _is_float(x) else x for x in tensors))
    results = fallback(*map(_as_declared, operands(node), tensors))
    return (
        _with_exact_gates(node, tensors, results) if node.op_type in _GATED and not node.domain else results
    )


def _with_exact_gates(node: ir.Node, tensors: Tensors, narrow: Tensors) -> Tensors:
    """onnxruntime has these only in float32. ONNX's own code ignores some attributes, so it must agree."""
    from onnx.reference import ReferenceEvaluator

    given = zip(node.inputs, tensors, strict=True)
    feeds = {v.name or "": to_numpy(x.double() if _is_float(x) else x) for v, x in given if v is not None}
    names = [value.name or "" for value in node.outputs if value.name]
    with suppress(Exception):  # Its errors share no narrower class.
        found: Any = ReferenceEvaluator(ir.serde.serialize_node(node)).run(names, feeds)
        arrays = iter(found)
        wide = [y if y is None else to_torch(next(arrays)).to(y.device) for y in narrow]
        pairs = [(x.to(y), y) for x, y in zip(wide, narrow, strict=True) if x is not None]
        if all(x.shape == y.shape and x.allclose(y, 0, _SAME_GATES) for x, y in pairs):
            return wide
    return narrow


def _tipped(push: float, whole: object, fallback: Fallback, tensors: Tensors) -> Tensors:
    node = fallback.node
    if not is_discontinuous(node) or node.op_type == "Equal":
        return fallback(*tensors)
    if node.op_type == "TopK" and not push:  # PyTorch's own order of equal elements is not ONNX's.
        settings, count = attributes(node), fallback(*tensors)[0].shape
        axis = settings.get("axis", -1)
        return list(tensors[0].topk(count[axis], axis, bool(settings.get("largest", 1))))
    pushed = list(tensors)
    for position, (value, x) in enumerate(zip(node.inputs, tensors, strict=False)):
        if value is None or not _is_float(x) or not x.numel() or value.const_value is not None:
            continue
        # Both sides have the very same inputs. But a custom op may round them on the way to its step.
        is_given = value.producer() is None or node is whole or looks_exact(to_numpy(x)).all()
        if node.domain == TORCH_DOMAIN or not is_given:
            pushed[position] = _pushed(node, x, push, tensors)
            break
    results = fallback(*pushed)
    if node.op_type == "TopK":
        results[0] = tensors[0].gather(attributes(node).get("axis", -1), results[1])
    return results


def _pushed(node: ir.Node, x: torch.Tensor, push: float, tensors: Tensors) -> torch.Tensor:
    sizes = x.abs().nan_to_num(0, 0).float()
    step = push * TOLERANCES[str(x.dtype).removeprefix("torch.")] * (sizes + sizes.median())
    if node.op_type in _ORDERING:
        draw = np.random.default_rng(round(1 / abs(push or 1))).uniform(-1, 1, tuple(x.shape))
        step = step * torch.from_numpy(np.asarray(draw, np.float32)).to(x.device)
    # A zero is mostly a ReLU's or a mask's; and two computed values that are equal are mostly copies.
    step = step * (x != 0)
    if node.op_type in _COMPARING and all(v is not None and v.const_value is None for v in node.inputs):
        step = step * (tensors[0] != tensors[1])
    return (x + step).to(x.dtype)
