"""Copies of nodes and values, outside any graph."""

from collections.abc import Iterable, Mapping

import onnx_ir as ir


def detached(value: ir.Value) -> ir.Value:
    return ir.Value(name=value.name, shape=value.shape, type=value.type, const_value=value.const_value)


def copied(
    node: ir.Node, values: Mapping[ir.Value, ir.Value], given: Iterable[ir.Attr], metadata: Mapping[str, str]
) -> ir.Node:
    """`values` holds what stands for each of its inputs and outputs."""
    inputs, outputs = [v and values[v] for v in node.inputs], [values[v] for v in node.outputs]
    return ir.Node(
        node.domain, node.op_type, inputs, given, outputs=outputs, name=node.name, metadata_props={**metadata}
    )
