"""The distinct ways in which a model uses an op, and variations on them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from porttui import prims as px
from porttui.extensions.extension import is_setting
from porttui.files import digest
from porttui.graph.copying import copied, detached
from porttui.graph.nodes import TORCH_DOMAIN, describe, dtype_of, operands
from porttui.graph.signature import ARGUMENTS_KEY, attribute_values


def family(node: ir.Node, opset: int) -> str:
    """What a kernel is compiled for: attributes, dtypes and ranks."""
    values = [*operands(node), *node.outputs]
    kinds = [None if v is None or v.shape is None else (str(dtype_of(v)), len(v.shape)) for v in values]
    return digest(kinds, settings(node, opset))


def settings(node: ir.Node, opset: int) -> dict[str, Any]:
    """The attributes that are plain values."""
    found = attribute_values(node, opset).items()
    return {k: v.tolist() if hasattr(v, "tolist") else v for k, v in found if not isinstance(v, ir.Graph)}


def distinct(nodes: Iterable[ir.Node], opset: int) -> list[ir.Node]:
    """The first node of each signature: its family, its shapes and its small constants."""
    firsts: dict[str, ir.Node] = {}
    for node in nodes:
        given = [value for value in operands(node) if value is not None]
        constants = [v.const_value.numpy() for v in given if v.const_value is not None and is_setting(v)]
        numbers = [c.tolist() for c in constants if c.size == 1 or c.dtype.kind != "f"]
        firsts.setdefault(digest(family(node, opset), list(map(describe, given)), numbers), node)
    return list(firsts.values())


def one_per_family(nodes: Iterable[ir.Node], opset: int) -> list[ir.Node]:
    firsts: dict[str, ir.Node] = {}
    for node in nodes:
        firsts.setdefault(family(node, opset), node)
    return list(firsts.values())


def other_floats(node: ir.Node, opset: int) -> dict[str, float]:
    """New values for the float attributes. Integers are left alone: most are axes or modes."""
    floats = {name: value for name, value in settings(node, opset).items() if isinstance(value, float)}
    return {name: round(value * 0.75 + 0.375, 4) if value != 1.5 else 1.25 for name, value in floats.items()}


def builtin_outputs(node: ir.Node, inputs: Sequence[px.Tensor | None], opset: int) -> list[px.Tensor]:
    """The node as porttui lowers it when the user has no kernel."""
    from porttui.planning.placement import Placement
    from porttui.tracing.support import kind_of

    return [y for y in Placement(kind_of(node, opset), "").lower(node, inputs, opset) if y is not None]


def varied(node: ir.Node, changes: Mapping[str, float]) -> ir.Node:
    """A copy with other attributes, outside the graph."""
    if not changes:
        return node
    copies = {v: detached(v) for v in (*node.inputs, *node.outputs) if v is not None}
    metadata = dict(node.metadata_props)
    if node.domain == TORCH_DOMAIN:
        listed = json.loads(metadata[ARGUMENTS_KEY])
        metadata[ARGUMENTS_KEY] = json.dumps(
            [a | {"value": changes.get(a["name"], a["value"])} for a in listed]
        )
    changed = {**node.attributes} | {name: ir.AttrFloat32(name, value) for name, value in changes.items()}
    return copied(node, copies, changed.values(), metadata)
