"""Build the specialised graph: each node is typed as it is added, and folded if it can be."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from porttui.graph.nodes import used_values
from porttui.graph.signature import onnx_schema
from porttui.importing.folds import Folds
from porttui.importing.inference import Dims, Evaluator, Typed
from porttui.importing.symbolic import ShapeValues

# Ops whose input became a tensor in opset 13.
_MOVED = {"Split": "split", "Squeeze": "axes", "Unsqueeze": "axes"}


class Names:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._tried: Counter[str] = Counter()

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._tried[wanted] += 1
            name = f"{wanted}_{self._tried[wanted]}"
        self._taken.add(name)
        return name


class Builder:
    def __init__(self, opsets: dict[str, int]) -> None:
        self.opsets = opsets
        self.evaluator = Evaluator(opsets)
        self.folds = Folds()
        self._shapes = ShapeValues()
        self.value_names = Names()
        # Of the graph or subgraph being built.
        self.nodes: list[ir.Node] = []
        # The name and metadata of the node being replaced, for those that replace it.
        self.name = ""
        self.metadata: dict[str, str] = {}

    def value(self, name: str | None, typed: Typed = (None, None)) -> ir.Value:
        value = ir.Value(name=self.value_names.unique(name) if name else "")
        set_type(value, typed)
        return value

    def constant(self, content: Any, name: str | None = None) -> ir.Value:
        tensor = content if hasattr(content, "metadata_props") else ir.tensor(np.asarray(content))
        value = self.value(name or "constant", (ir.TensorType(tensor.dtype), tuple(tensor.shape.numpy())))
        value.const_value = tensor
        return value

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Iterable[ir.Attr],
        outputs: list[ir.Value],
        domain: str = "",
    ) -> ir.Node:
        metadata = dict(self.metadata)
        return ir.Node(
            domain,
            op_type,
            inputs,
            list(attributes),
            outputs=outputs,
            name=self.name,
            metadata_props=metadata,
        )

    def add(self, node: ir.Node) -> list[ir.Value]:
        """Append a typed node and return its outputs, or the constants that stand for them."""
        arrays = self.evaluator.fold(node)
        if arrays is None and (shape := self._shapes.follow(node)) is not None:
            arrays = [shape]
        if arrays is None:
            self.nodes.append(node)
            return list(node.outputs)
        results = iter(arrays)
        made = [self.constant(next(results), value.name) if value.name else value for value in node.outputs]
        self.folds.folded(node, made)
        return made

    def emit(self, op_type: str, *inputs: ir.Value, count: int = 1, **settings: Any) -> list[ir.Value]:
        """Add a new standard node."""
        if _MOVED.get(op_type) in settings and self.opsets[""] >= 13:
            inputs = (*inputs, self.constant(np.array(settings.pop(_MOVED[op_type]), np.int64)))
        outputs = [self.value(f"{self.name or op_type}_output") for _ in range(count)]
        node = self.node(op_type, inputs, ir.convenience.convert_attributes(settings), outputs)
        for value, typed in zip(outputs, self.evaluator.infer(node), strict=True):
            set_type(value, typed)
        return self.add(node)

    def finish(self, inputs: list[ir.Value], results: list[ir.Value], name: str | None) -> ir.Graph:
        """A graph of the nodes that `results` need. Each output is made by a node of the graph, once."""
        unclaimed = {value for node in self.nodes for value in node.outputs}
        outputs = []
        for result in results:
            output = result
            if result not in unclaimed:
                output = self.value(f"{result.name}_output")
                output.type, output.shape = result.type, result.shape
                self.nodes.append(ir.Node("", "Identity", [result], outputs=[output]))
            unclaimed.discard(result)
            outputs.append(output)
        needed, live = set(outputs), []
        for node in reversed(self.nodes):
            if needed.isdisjoint(node.outputs):
                for index in range(len(node.inputs)):
                    node.replace_input_with(index, None)
                continue
            self._drop_optional_outputs(node, needed)
            needed.update(used_values(node))
            node.name = node.name or node.op_type
            live.append(node)
        return ir.Graph(inputs, outputs, nodes=live[::-1], name=name or "graph", opset_imports=self.opsets)

    def _drop_optional_outputs(self, node: ir.Node, needed: set[ir.Value]) -> None:
        if len(node.outputs) == 1 or node.attributes.get_int("training_mode"):
            return
        schema = onnx_schema(node.op_type, self.opsets[""]) if not node.domain else None
        optional = [str(formal.option).endswith("Optional") for formal in schema.outputs] if schema else []
        count = len(node.outputs)
        while count <= len(optional) and optional[count - 1] and node.outputs[count - 1] not in needed:
            count -= 1
        node.resize_outputs(count)


def set_type(value: ir.Value, typed: Typed) -> None:
    value.type = typed[0]
    value.shape = None if typed[1] is None else ir.Shape(typed[1])


def common_dims(first: Dims | None, second: Dims | None) -> Dims | None:
    """What two shapes agree on."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))
