"""ONNX's own definitions of ops in terms of simpler ones, for ops with no lowering of their own."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnx.inliner
import onnx_ir as ir

from porttui import prims as px
from porttui.graph.signature import onnx_schema


def body_opset(op: str, opset: int) -> int | None:
    """The opset that the op's body is written in; None if it has none."""
    schema: Any = onnx_schema(op, opset)  # ONNX's stubs leave out a schema's functions.
    if schema is None:
        return None
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    return min(versions, default=None)


def function_body(node: ir.Node, types: Sequence[px.Type | None], opset: int) -> tuple[ir.Graph, int]:
    """The node as a graph of simpler nodes, and that graph's opset.

    `types` has an entry for each of the node's inputs. The graph takes those that are present,
    and returns the outputs that have names.
    """
    schema: Any = onnx_schema(node.op_type, opset)
    version = body_opset(node.op_type, opset)
    if version is None:
        raise px.Declined(f"ONNX gives no definition of {node.op_type} in simpler ops")
    inputs = [f"input_{i}" if given else "" for i, given in enumerate(types)]
    outputs = [f"output_{i}" if value.name else "" for i, value in enumerate(node.outputs)]
    call = onnx.helper.make_node(node.op_type, inputs, outputs)
    call.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values())
    protos = [
        onnx.helper.make_tensor_type_proto(ir.DataType.from_numpy(t.dtype), t.shape)
        if t
        else onnx.TypeProto()
        for t in types
    ]
    if version in schema.function_opset_versions:
        text = schema.get_function_with_opset_version(version)
    else:
        serialised = [proto.SerializeToString() for proto in protos]
        text = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), serialised
        )
    if not text:
        raise px.Declined(f"ONNX's definition of {node.op_type} does not cover these inputs and attributes")
    function = onnx.FunctionProto.FromString(text)

    # The inliner binds the attributes, for which the call must spell out the defaults.
    defaults = [a.default_value for name, a in schema.attributes.items() if name not in node.attributes]
    call.attribute.extend(default for default in defaults if default.type)
    function.domain = call.domain = "porttui.body"
    graph = onnx.helper.make_graph(
        [call],
        node.op_type,
        [
            onnx.helper.make_value_info(name, proto)
            for name, proto in zip(inputs, protos, strict=True)
            if name
        ],
        [onnx.helper.make_empty_tensor_value_info(name) for name in outputs if name],
    )
    imports = [*function.opset_import, onnx.helper.make_opsetid(function.domain, 1)]
    model = onnx.helper.make_model(graph, functions=[function], opset_imports=imports)
    written_in = next((entry.version for entry in function.opset_import if not entry.domain), version)
    return ir.serde.deserialize_graph(onnx.inliner.inline_local_functions(model).graph), written_in
