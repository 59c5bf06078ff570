"""Nodes that do no real work once shapes are known, and what stands for their outputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from porttui.graph.nodes import static_shape
from porttui.importing.building import Builder
from porttui.importing.inference import dims_of

Attributes = dict[str, ir.Attr]
# Takes the node's inputs and attributes; returns what its one output is, or None to keep the node.
Rewrite = Callable[[Builder, list[Any], Attributes], Any]
REWRITES: dict[str, Rewrite] = {}


def rewrite(op_type: str) -> Callable[[Rewrite], Rewrite]:
    return lambda function: REWRITES.setdefault(op_type, function)


def known(value: ir.Value | None) -> Any:
    """A constant as Python numbers; None for anything else."""
    return None if value is None or value.const_value is None else value.const_value.numpy().tolist()


def setting(attributes: Attributes, name: str, default: Any) -> Any:
    return attributes[name].value if name in attributes else default


@rewrite("Constant")
def _constant(builder: Builder, inputs: list[Any], attributes: Attributes) -> Any:
    ((name, attribute),) = attributes.items()
    dtype = {"value_float": np.float32, "value_int": np.int64}.get(name.removesuffix("s"))
    if name == "value" or dtype:
        return builder.constant(np.array(attribute.value, dtype) if dtype else attribute.value, builder.name)
    return None


@rewrite("Identity")
def _identity(builder: Builder, inputs: list[Any], attributes: Attributes) -> Any:
    return inputs[0]


@rewrite("Dropout")
def _dropout(builder: Builder, inputs: list[Any], attributes: Attributes) -> Any:
    return inputs[0] if len(inputs) < 3 or inputs[2] is None or known(inputs[2]) is False else None


@rewrite("Cast")
def _cast(builder: Builder, inputs: list[Any], attributes: Attributes) -> Any:
    return inputs[0] if inputs[0].dtype == attributes["to"].value else None


@rewrite("CastLike")
def _cast_like(builder: Builder, inputs: list[Any], attributes: Attributes) -> Any:
    x, like = inputs
    if like.dtype is None or x.dtype == like.dtype:
        return None if like.dtype is None else x
    return builder.emit("Cast", x, count=1, to=int(like.dtype), **attributes)[0]


@rewrite("Shape")
def _shape(builder: Builder, inputs: list[Any], attributes: Attributes) -> Any:
    dims = dims_of(inputs[0])
    taken = (dims or ())[setting(attributes, "start", 0) : setting(attributes, "end", None)]
    if dims is None or not all(isinstance(dim, int) for dim in taken):
        return None
    return builder.constant(np.array(taken, np.int64))


@rewrite("Size")
def _size(builder: Builder, inputs: list[Any], attributes: Attributes) -> Any:
    shape = static_shape(inputs[0])
    return None if shape is None else builder.constant(np.int64(math.prod(shape)))


def changes_nothing(node: ir.Node) -> bool:
    """Whether a typed node's one output is its first input."""
    if node.domain or node.op_type not in (
        "Concat",
        "Expand",
        "Flatten",
        "Pad",
        "Reshape",
        "Slice",
        "Tile",
        "Transpose",
    ):
        return False
    x = node.inputs[0]
    if x is None or static_shape(x) is None or static_shape(x) != static_shape(node.outputs[0]):
        return False
    if node.op_type == "Transpose":
        return list(node.attributes.get_ints("perm", ())) == list(range(len(x.shape or ())))
    if node.op_type == "Pad":
        pads = known(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("pads")
        return pads is not None and not any(pads)
    if node.op_type == "Slice" and len(node.inputs) > 4 and node.inputs[4] is not None:
        return all(step == 1 for step in known(node.inputs[4]) or [0])
    return node.op_type != "Concat" or len(node.inputs) == 1
