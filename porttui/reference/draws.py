"""Give the reference the port's own random numbers, so that the two can be compared. Imports no torch."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from porttui.graph.model import Arrays
from porttui.graph.nodes import STREAMED_OPS, attributes, static_shape, stream_of
from porttui.lowerings.random_numbers import unit_normal, unit_uniform
from porttui.prims.in_numpy import evaluate
from porttui.prims.tensor import Array

# `fed_with_draws` needs a Slice whose end is an input.
_FIRST_OPSET = 10


def drawn(is_normal: bool, shape: Sequence[int], stream: float) -> Array:
    """What that stream gives for the current seed. A smaller shape gives the first of the same numbers."""
    return evaluate([(unit_normal if is_normal else unit_uniform)(shape, stream)])[0]


def _streamed(nodes: Iterable[ir.Node]) -> list[ir.Node]:
    return [node for node in nodes if not node.domain and node.op_type in STREAMED_OPS]


def number_streams(model: ir.Model) -> None:
    """Set each random node's `seed` to its place among them."""
    for stream, node in enumerate(_streamed(model.graph)):
        node.attributes["seed"] = ir.AttrFloat32("seed", float(stream))
    unnumber_inner_streams(model)


def unnumber_inner_streams(model: ir.Model) -> None:
    """A node that may run several times in a call would draw the same numbers each time."""
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    for node in _streamed(node for graph in graphs for node in graph.all_nodes()):
        if node.graph is not model.graph or model.opset_imports[""] < _FIRST_OPSET:
            node.attributes.pop("seed", None)


def fed_with_draws(
    path: Path, imported: ir.Graph, runner_for: Callable[[bytes], Callable[[Arrays], Arrays]]
) -> Callable[[Arrays], Arrays]:
    """Runs the ONNX file with each random node reading its numbers from an input."""
    model = ir.load(path, "protobuf")
    model.opset_imports.setdefault("", model.opset_imports.get("ai.onnx", 0))
    number_streams(model)
    twins = {stream_of(node): node for node in imported if stream_of(node) is not None}
    # By the name of the input: whether it is normal, the stream, and how many numbers it takes.
    streams: dict[str, tuple[bool, int]] = {}
    sizes: dict[str, int] = {}
    for node in list(model.graph):
        if (stream := stream_of(node)) is not None and stream in twins:
            name, result = f"porttui.draws.{stream}", twins[stream].outputs[0]
            streams[name], sizes[name] = (
                ("Normal" in node.op_type, stream),
                math.prod(static_shape(result) or ()),
            )
            _read_from_input(model, node, name, result.dtype)
    run_once = runner_for(ir.to_proto(model).SerializeToString())

    def run(inputs: Arrays) -> Arrays:
        while True:
            draws = {
                name: drawn(is_normal, [sizes[name]], stream) for name, (is_normal, stream) in streams.items()
            }
            outputs = run_once(inputs | draws)
            taken = {name: int(outputs.pop(f"{name}.taken").item()) for name in streams}
            if all(taken[name] <= sizes[name] for name in streams):
                return outputs
            # How many it takes depends on the data, and perhaps on an earlier draw.
            sizes.update({name: 2 * count for name, count in taken.items() if count > sizes[name]})

    return run


def _read_from_input(model: ir.Model, node: ir.Node, name: str, dtype: ir.DataType | None) -> None:
    """Zeros make up for an input that is too short, and a new output says how long it should be."""
    tape, settings = ir.tape.Tape(), attributes(node)

    def op(kind: str, *operands: Any, **given: Any) -> ir.Value:
        values = [x if isinstance(x, ir.Value) else op("Constant", value=ir.tensor(x)) for x in operands]
        value = tape.op(kind, values, given)
        value.name = tape.nodes[-1].name = f"{name}.{len(tape.nodes)}"
        return value

    draws, flat = ir.val(name, ir.DataType.FLOAT, ["draws " + name]), np.array([-1], np.int64)
    shape = op("Shape", node.inputs[0]) if node.inputs else np.array(settings["shape"], np.int64)
    zeros = op("Reshape", op("ConstantOfShape", shape), flat)
    taken = op("Shape", zeros)
    unit = op(
        "Reshape", op("Slice", op("Concat", draws, zeros, axis=0), np.array([0], np.int64), taken), shape
    )
    if node.op_type == "Bernoulli":
        result = op("Less", unit, op("Cast", node.inputs[0], to=ir.DataType.FLOAT))
    else:
        shift = settings.get("mean", settings.get("low", 0.0))
        scale = settings.get("scale", 1.0) if "Normal" in node.op_type else settings.get("high", 1.0) - shift
        result = op("Add", op("Mul", unit, np.array(scale, np.float32)), np.array(shift, np.float32))
    result = op("Cast", result, to=dtype)
    taken.name, taken.dtype = f"{name}.taken", ir.DataType.INT64
    ir.convenience.replace_nodes_and_values(model.graph, node, [node], tape.nodes, node.outputs, [result])
    model.graph.inputs.append(draws)
    model.graph.outputs.append(taken)
