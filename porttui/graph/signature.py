"""An op's signature, for ONNX ops and torch ops alike."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import onnx
import onnx_ir as ir

from porttui.graph.nodes import TORCH_DOMAIN, attributes

# In a torch op's `metadata_props`: its schema as a JSON list of {name, kind, inputs, value, type}, so
# that it can be read without torch. `type` marks what JSON cannot hold: "dtype", "device", "complex"...
ARGUMENTS_KEY = "porttui.arguments"

Kind = Literal["tensor", "optional", "variadic", "attribute"]
_KINDS: dict[str, Kind] = {"Single": "tensor", "Optional": "optional", "Variadic": "variadic"}


@dataclass(frozen=True)
class Argument:
    name: str
    kind: Kind
    # Indices into `node.inputs`; empty for an attribute, and for an optional input that is absent.
    inputs: tuple[int, ...] = ()
    # An attribute's value or its default; None if it has neither.
    value: Any = None


@cache
def onnx_schema(op_type: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def arguments(node: ir.Node, opset: int) -> list[Argument]:
    """In schema order. An ONNX op lists its inputs, then its attributes by name."""
    if node.domain == TORCH_DOMAIN:
        listed = json.loads(node.metadata_props.get(ARGUMENTS_KEY, "[]"))
        return [Argument(a["name"], a["kind"], tuple(a["inputs"]), a["value"]) for a in listed]
    formals, defaults = _signature(node.op_type, opset) if not node.domain else ([], {})
    present = [index for index, value in enumerate(node.inputs) if value is not None]
    formals = formals or [(f"input_{index}", "tensor") for index in range(len(node.inputs))]
    found = []
    for position, (name, kind) in enumerate(formals):
        inputs = tuple(i for i in present if i == position or (kind == "variadic" and i > position))
        found.append(Argument(name, "optional" if kind == "tensor" and not inputs else kind, inputs))
    values = defaults | attributes(node)
    return found + [Argument(name, "attribute", value=values[name]) for name in sorted(values)]


def attribute_values(node: ir.Node, opset: int) -> dict[str, Any]:
    """The attributes that are set or have a default."""
    return {a.name: a.value for a in arguments(node, opset) if a.kind == "attribute" and a.value is not None}


@cache
def _signature(op_type: str, opset: int) -> tuple[list[tuple[str, Kind]], dict[str, Any]]:
    schema = onnx_schema(op_type, opset)
    if schema is None:
        return [], {}
    given = [a.default_value for a in schema.attributes.values() if a.default_value.type]
    defaults = attributes(ir.Node("", op_type, [], map(ir.serde.deserialize_attribute, given)))
    formals = [(formal.name, _KINDS[str(formal.option).rpartition(".")[2]]) for formal in schema.inputs]
    return formals, dict.fromkeys(schema.attributes) | defaults
