"""Arithmetic on shapes as Python, such as `[x.shape[0], 12, 32]`, in place of ops on tiny tensors."""

import onnx_ir as ir

from porttui.exporting.code import Code, PlainValue, Setting, Statement, joined
from porttui.extensions.naming import identifier
from porttui.graph.nodes import origin, static_shape
from porttui.importing.inference import dims_of

Size = int | Code
_OPERATORS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/"}
# Of a list that can be a shape, and of an expression that is written in place.
_LONGEST = 16


def _code(size: Size) -> Code:
    return (Setting(str(size), "size"),) if isinstance(size, int) else size


def _factor(size: Size) -> Code:
    code = (str(size),) if isinstance(size, int) else size
    return code if len(code) <= 2 else ("(", *code, ")")


class Sizes:
    def __init__(self) -> None:
        self._lists: dict[ir.Value, list[Size]] = {}

    def code_of(self, value: ir.Value, takes_list: bool) -> Code | None:
        if (sizes := self._lists.get(value)) is None:
            return None
        is_scalar = static_shape(value) == ()
        code = _code(sizes[0]) if is_scalar else joined(map(_code, sizes))
        return code if takes_list and sizes and not is_scalar else ("const(", *code, ', "int64")')

    def absorb(self, node: ir.Node) -> list[Statement] | None:
        """The statements that stand for the node, if it only handles sizes."""
        output = node.outputs[0]
        shape = static_shape(output)
        if node.domain or output.dtype != ir.DataType.INT64 or shape is None or len(shape) > 1:
            return None
        if node.op_type == "Shape":
            return self._shape(node)
        given = [self._of(value) for value in node.inputs]
        if not any(value in self._lists for value in node.inputs):
            return None
        known = [sizes for sizes in given if sizes is not None]
        if len(known) < len(given):
            return None
        first, last = known[0], known[-1]
        if node.op_type in ("Reshape", "Squeeze", "Unsqueeze"):
            self._lists[output] = first
        elif node.op_type == "Concat":
            self._lists[output] = [size for sizes in known for size in sizes]
        elif node.op_type == "Gather" and all(isinstance(index, int) for index in last):
            self._lists[output] = [first[index] for index in last if isinstance(index, int)]
        elif node.op_type in _OPERATORS and len(first) == len(last) == 1:
            a, b = (_factor(size) for size in (*first, *last))
            code: Code = (*a, f" {_OPERATORS[node.op_type]} ", *b)
            code = ("int(", *code, ")") if node.op_type == "Div" else code  # ONNX rounds towards 0.
            if len(code) > _LONGEST:
                return self._named(node, code, "size", origin(node).module)
            self._lists[output] = [code]
        else:
            return None
        return []

    def _of(self, value: ir.Value | None) -> list[Size] | None:
        if value is None or (tensor := value.const_value) is None:
            return self._lists.get(value) if value else None
        is_list = tensor.dtype == ir.DataType.INT64 and len(tensor.shape) <= 1 and tensor.size <= _LONGEST
        return list(tensor.numpy().reshape(-1).tolist()) if is_list else None

    def _shape(self, node: ir.Node) -> list[Statement] | None:
        x = node.inputs[0]
        if x is None or x in self._lists or x.const_value is not None or (dims := dims_of(x)) is None:
            return None
        axes = range(len(dims))[node.attributes.get_int("start") : node.attributes.get_int("end")]
        if len(axes) == 1 and x.is_graph_input() and isinstance(name := dims[axes[0]], str):
            return self._named(node, (x, f".shape[{axes[0]}]"), name, "")
        self._lists[node.outputs[0]] = [(x, f".shape[{axis}]") for axis in axes]
        return []

    def _named(self, node: ir.Node, code: Code, name: str, module: str) -> list[Statement]:
        variable = PlainValue(name=name)
        self._lists[node.outputs[0]] = [(variable,)]
        return [Statement("", [code], [variable], module=module, hint=identifier(name))]
